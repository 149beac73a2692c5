#include "braid/inference/predictor.h"

#include "braid/model/transformer.h"
#include "braid/train/self_check.h"

namespace braid::inference {

using graph::Storage;
using graph::Tensor;

Predictor::Predictor(const SavedModel& saved, Output output, int64_t sequences, int64_t seq_len)
    : backend_(train::open_checked_device(saved.config)) {
  model::ModelConfig model = saved.config.model;
  if (output == Output::Logits) model.dtype = DType::F32;
  graph::Graph graph;
  const Dim rows{sequences * seq_len, Axis::Token};
  const Tensor tokens = graph.add({"the tokens", DType::I32, {rows}, Storage::Input});
  const Tensor targets = graph.add({"the targets", DType::I32, {rows}, Storage::Input});
  model::Parameters parameters(graph, 0);
  const Tensor result = output == Output::Logits
                            ? model::token_logits(model, parameters, {tokens, seq_len})
                            : model::token_losses(model, parameters, {tokens, seq_len}, targets);
  result.as_output();
  passes::run_passes(graph);
  tokens_ = tokens.id();
  targets_ = targets.id();
  result_ = result.id();
  program_ = executor::compile(graph, saved.config.target(), rows.size);
  executor_.emplace(program_, *backend_, pool_, executor::GroupCollectives{});
  for (const model::Parameter& parameter : parameters.all()) {
    const std::vector<float> weights = saved.weights.read(parameter.name, parameter.shape);
    const Address place = executor_->address(parameter.tensor.id());
    if (parameter.tensor.dtype() == DType::F32) {
      backend_->device().upload(weights, place);
    } else {
      std::vector<Bf16> rounded(weights.size());
      std::transform(weights.begin(), weights.end(), rounded.begin(), to_bf16);
      backend_->device().upload(rounded, place);
    }
  }
}

std::vector<float> Predictor::predict(const data::Batch& batch, Range tokens) {
  const executor::Task task{graph::Segment::Forward, {.tokens = {0, std::ssize(batch.tokens)}}};
  executor_->run({&task, 1}, {{{tokens_, batch.tokens}, {targets_, batch.targets}}});
  const kernels::View rows =
      program_.placements[result_].view(task.arguments, executor_->address(result_)).slice(tokens);
  return backend_->device().download<float>(rows.address, rows.size());
}

}  // namespace braid::inference
