#pragma once

#include "braid/inference/saved_model.h"

namespace braid::inference {

struct Score {
  std::string name;  ///< Of a file or a source.
  double loss = 0;   ///< In nats per counted target.
  int64_t tokens = 0;
  std::optional<double> bits_per_byte;
};

struct Evaluation {
  Score total;
  std::vector<Score> parts;  ///< A blend's sources, or the files of data.valid, each by itself.
};

/// Computes the loss as the run's validation does. Doubts about the data go to the log.
Evaluation evaluate_run(const SavedModel& saved);

/// Computes the loss on data.valid, which the user has given. A model with a tokenizer gets text
/// through that. It fits the data settings of `saved` to the files, where no flag decides.
Evaluation evaluate_files(SavedModel& saved, const std::vector<Setting>& flags);

}  // namespace braid::inference
