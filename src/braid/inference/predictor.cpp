#include "braid/inference/predictor.h"

#include "braid/model/transformer.h"

namespace braid::inference {

using graph::Storage;
using graph::Tensor;

Predictor::Predictor(const SavedModel& saved, Gives gives, int64_t sequences, int64_t seq_len) {
  model::Config model = saved.config.model;
  if (gives == Gives::Logits) model.dtype = DType::F32;
  graph::Graph graph;
  const Dim rows{sequences * seq_len, Axis::Token};
  const Tensor tokens = graph.add({"the tokens", DType::I32, {rows}, Storage::Input});
  const Tensor targets = graph.add({"the targets", DType::I32, {rows}, Storage::Input});
  model::Parameters parameters(graph, 0);
  const Tensor result = gives == Gives::Logits
                            ? model::token_logits(model, parameters, tokens, seq_len)
                            : model::token_losses(model, parameters, tokens, targets, seq_len);
  graph.values[result.id()].storage = Storage::State;
  passes::fuse_mhc(graph);
  passes::fuse_primitives(graph);

  tokens_ = tokens.id();
  targets_ = targets.id();
  result_ = result.id();
  program_ = executor::compile(graph, static_cast<int>(saved.config.train.threads), rows.size);
  executor_.emplace(program_, pool_, executor::Communicators{});
  for (const model::Parameter& parameter : parameters.all()) {
    device_.upload(saved.weights.read(parameter.name, parameter.shape),
                   executor_->address(parameter.tensor.id()));
  }
}

std::vector<float> Predictor::predict(const data::Batch& batch, Range tokens) {
  device_.upload(batch.tokens, executor_->address(tokens_));
  if (!batch.targets.empty()) device_.upload(batch.targets, executor_->address(targets_));
  const executor::Task task{graph::Segment::Forward, {.tokens = {0, std::ssize(batch.tokens)}}};
  executor_->run({&task, 1});
  const kernels::View rows =
      program_.placements[result_].view(task.arguments, executor_->address(result_)).slice(tokens);
  return device_.download<float>(rows.address, rows.size());
}

}  // namespace braid::inference
