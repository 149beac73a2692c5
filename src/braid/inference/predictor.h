#pragma once

#include "braid/compiler/batch_inputs.h"
#include "braid/inference/saved_model.h"

namespace braid::inference {

/// A saved model's forward pass, in one process, without gradients or optimizer state.
class Predictor {
 public:
  /// Compiles for up to `sequences` at once.
  Predictor(const SavedModel& saved, int64_t sequences);

  /// Each token's loss, which is 0 where its target does not count.
  std::vector<float> losses(const data::Batch& batch);

 private:
  int64_t seq_len_;
  compiler::BatchInputs inputs_;
  graph::ValueId losses_{};
  executor::Program program_;
  std::unique_ptr<backend::Backend> backend_;
  Pool pool_{backend_->device()};
  std::optional<executor::Executor> executor_;
};

}  // namespace braid::inference
