#pragma once

#include "braid/inference/saved_model.h"

namespace braid::inference {

struct Evaluation {
  double loss = 0;  ///< In nats a token.
  int64_t tokens = 0;
};

/// On data.valid, or else on the tail of data.train, as validation in a run does it.
Evaluation evaluate(const SavedModel& saved);

}  // namespace braid::inference
