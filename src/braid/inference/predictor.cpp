#include "braid/inference/predictor.h"

#include "braid/inference/upload_weights.h"
#include "braid/train/self_check.h"

namespace braid::inference {

Predictor::Predictor(const SavedModel& saved, int64_t sequences)
    : seq_len_(saved.config.data.seq_len), backend_(train::open_checked_device(saved.config)) {
  graph::Graph graph;
  model::Parameters parameters(graph, 0);
  losses_ = add_masked_losses(graph, saved.config, sequences, parameters, inputs_)
                .of_tokens.as_output()
                .id();
  passes::run_passes(graph);
  program_ = executor::compile(graph, saved.config.target(), sequences * seq_len_);
  executor_.emplace(program_, *backend_, pool_, executor::GroupCollectives{});
  upload_weights(parameters.all(), weights_of(saved), *executor_, backend_->device());
}

std::vector<float> Predictor::losses(const data::Batch& batch) {
  const int64_t tokens = std::ssize(batch.tokens);
  const executor::Task task{graph::Segment::Forward, {.tokens = {0, tokens}}};
  executor_->run({&task, 1}, inputs_.request(batch, seq_len_));
  return backend_->device().download<float>(executor_->address(losses_), tokens);
}

}  // namespace braid::inference
