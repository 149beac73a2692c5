#include "braid/compiler/batch_inputs.h"

#include <bit>

#include "braid/ops/primitives.h"

namespace braid::compiler {

executor::Request BatchInputs::request(const data::Batch& batch, int64_t seq_len,
                                       ContextShard shard) const {
  executor::Request request;
  const auto add = [&](graph::ValueId id, const auto& whole) {
    if (id == graph::kAbsent) return;
    std::vector<int32_t>& words = request.inputs[id];
    for (auto sequence = whole.begin(); sequence != whole.end(); sequence += seq_len) {
      for (const Range chunk : shard.positions(seq_len)) {
        std::transform(sequence + chunk.begin, sequence + chunk.end, std::back_inserter(words),
                       [](auto element) { return std::bit_cast<int32_t>(element); });
      }
    }
  };
  add(tokens, batch.tokens);
  add(targets, batch.targets);
  add(loss_mask, batch.loss_mask);
  add(positions, batch.positions);
  if (sequences == graph::kAbsent) return request;
  std::vector<int32_t> numbers(batch.tokens.size());
  for (int64_t i = 0; i < std::ssize(numbers); ++i)
    numbers[i] = static_cast<int32_t>(i / seq_len % most_sequences);
  add(sequences, numbers);
  return request;
}

MaskedLosses add_masked_losses(graph::Graph& graph, const Config& config, int64_t sequences,
                               model::Parameters& parameters, BatchInputs& inputs) {
  const auto input = [&](const char* name, DType dtype, graph::ValueId& id) {
    const Dim rows{sequences * config.data.seq_len, Axis::Token};
    const graph::Tensor tensor = graph.add({name, dtype, {rows}, graph::Storage::Input});
    id = tensor.id();
    return tensor;
  };
  model::Tokens tokens{input("the tokens", DType::I32, inputs.tokens), config.data.seq_len};
  const graph::Tensor targets = input("the targets", DType::I32, inputs.targets);
  const graph::Tensor mask = input("the loss mask", DType::F32, inputs.loss_mask);
  if (config.data.document_mask)
    tokens.positions = input("the positions", DType::I32, inputs.positions);
  inputs.most_sequences = sequences;
  if (config.model.moe.experts > 0 && config.model.moe.balance_loss > 0)
    tokens.sequences = input("the sequences' numbers", DType::I32, inputs.sequences);
  using ops::operator*;
  const auto [of_tokens, logsumexp, routers] =
      model::token_losses(config.model, parameters, tokens, targets);
  MaskedLosses losses{(of_tokens * mask).named("losses"), {}, routers};
  if (config.optimizer.z_loss > 0)
    losses.z_losses = (logsumexp * logsumexp * mask).named("z_losses");
  return losses;
}

}  // namespace braid::compiler
