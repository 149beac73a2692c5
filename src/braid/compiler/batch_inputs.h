#pragma once

#include "braid/config/config.h"
#include "braid/executor/executor.h"
#include "braid/model/transformer.h"

namespace braid::compiler {

/// The values of a graph that take a data::Batch.
struct BatchInputs {
  graph::ValueId tokens = graph::kAbsent, targets = graph::kAbsent, loss_mask = graph::kAbsent;
  graph::ValueId positions = graph::kAbsent;  ///< Absent without data.document_mask.
  graph::ValueId sequences = graph::kAbsent;  ///< Absent without moe.balance_loss.
  int64_t most_sequences = 1;                 ///< In a micro-batch.

  /// A request to upload the `shard` of each of the batch's sequences.
  executor::Request request(const data::Batch& batch, int64_t seq_len,
                            ContextShard shard = {}) const;
};

/// A token's losses are 0 where its target does not count.
struct MaskedLosses {
  graph::Tensor of_tokens;
  graph::Tensor z_losses;  ///< The squared logsumexp. Absent without optim.z_loss.
  std::vector<model::Router> routers;
};

/// Adds the inputs for `sequences` at once, and the model.
MaskedLosses add_masked_losses(graph::Graph& graph, const Config& config, int64_t sequences,
                               model::Parameters& parameters, BatchInputs& inputs);

}  // namespace braid::compiler
