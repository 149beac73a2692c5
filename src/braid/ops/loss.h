#pragma once

#include <optional>

#include "braid/ops/common.h"

namespace braid::ops {

/// All that the loss needs of a token's logits. Vocabulary-parallel cross-entropy has to combine
/// only these two numbers across the tensor ranks.
struct LogitStatistics {
  Tensor logsumexp;
  Tensor target_logits;
};

/// The statistics of the logits, x [tokens, D] times the transpose of head [vocab, D]. The logits
/// are never stored whole.
LogitStatistics logit_statistics(Tensor x, Tensor head, Tensor targets);

/// One node that does the work of both, if they are `logit_statistics` and its gradient.
std::optional<graph::Node> joined_logit_passes(const graph::Node& forward,
                                               const graph::Node& backward);

/// Each token's loss, in nats.
Tensor cross_entropy(const LogitStatistics& statistics);

/// The gradient of the step's mean loss with respect to `losses`.
Tensor loss_weights(Tensor losses);

}  // namespace braid::ops
