#include "braid/model/mlp.h"

#include <limits>

#include "braid/model/activation.h"
#include "braid/ops/experts/experts.h"
#include "braid/ops/experts/routing.h"
#include "braid/ops/primitives.h"

namespace braid::model {

using namespace ops;

namespace {

/// Each row over its sum.
Tensor normalized(Tensor x) { return x / broadcast(sum(x, 1) + 1e-20, 1, x.dim(1)); }

/// Rules out the experts of all but the top groups. A group's rating is its two best scores.
Tensor within_top_groups(const MoeConfig& moe, Tensor scores) {
  if (moe.top_groups == moe.groups) return scores;
  const Dim members{moe.experts / moe.groups};
  const Tensor grouped = reshape(scores, {scores.dim(0), {moe.groups}, members});
  const Tensor best = select(top_k(grouped, std::min<int64_t>(2, members.size)), grouped, 0);
  const Tensor is_eligible = broadcast(top_k(sum(best, 2), moe.top_groups), 2, members);
  return reshape(select(is_eligible, grouped, -std::numeric_limits<double>::infinity()),
                 scores.shape());
}

/// DeepSeek-V3's sequence-wise balance loss is the sum over the experts of f P: f is the expert's
/// load in the sequence over the mean, if the scores alone chose, and P is its mean share of them.
Tensor imbalance(const MoeConfig& moe, const Tokens& tokens, Tensor scores) {
  const Tensor chosen = top_k(scores, moe.top_k);
  const double mean_load =
      static_cast<double>(tokens.seq_len * moe.top_k) / static_cast<double>(moe.experts);
  const Tensor loads = sequence_sum(chosen, tokens.sequences, chosen.dim(0).size / tokens.seq_len);
  const Tensor shares = normalized(scores);
  return sum(loads / mean_load * shares, 1);
}

/// Each token's weight for each expert, which is 0 but for its top k. Routing is in f32.
Tensor route(const Module& self, const Tokens& tokens, Tensor x, Router& router) {
  const MoeConfig& moe = self.config.moe;
  const Tensor gate = self.matrix("gate", {moe.experts}, x.dim(1));
  const Tensor logits = linear(cast(x, DType::F32), gate).named(self.prefix + "gate");
  const Tensor scores = moe.scoring == Scoring::Softmax ? softmax(logits, 1) : sigmoid(logits);
  router.bias = self.parameters.as(
      Role::Buffer,
      self.parameters.constant(self.prefix + "gate.e_score_correction_bias", {{moe.experts}}, 0));
  const Tensor biased = scores + broadcast(router.bias, 0, x.dim(0));
  router.chosen =
      top_k(within_top_groups(moe, biased), moe.top_k).named(self.prefix + "gate.chosen");
  if (tokens.sequences) router.imbalance = imbalance(moe, tokens, scores);

  const Tensor weights = moe.normalize ? normalized(select(router.chosen, scores, 0)) : scores;
  return select(router.chosen, moe.scale * weights, 0).named(self.prefix + "gate.weights");
}

}  // namespace

Tensor gated_mlp(const Module& self, Tensor x, int64_t width) {
  const Tensor gate = self.linear("gate_proj", x, {width, Axis::Ffn});
  const Tensor up = self.linear("up_proj", x, {width, Axis::Ffn});
  return self.output_linear("down_proj",
                            activate(self.config.activation, gate, up).named(self.prefix + "act"));
}

Tensor mixture_of_experts(const Module& self, const Tokens& tokens, Tensor x,
                          std::vector<Router>& routers) {
  const MoeConfig& moe = self.config.moe;
  const Tensor weights = route(self, tokens, x, routers.emplace_back());
  const Tensor shared =
      moe.shared > 0 ? gated_mlp(self / "shared_experts", x, moe.shared * moe.ffn) : Tensor{};

  const Dim inner{moe.ffn, Axis::Ffn};
  std::vector<Expert> experts;
  for (int64_t index = 0; index < moe.experts; ++index) {
    const Module expert = self / "experts" / std::to_string(index);
    experts.push_back({expert.projection("gate_proj", inner, x.dim(1)),
                       expert.projection("up_proj", inner, x.dim(1)),
                       expert.output_projection("down_proj", inner)});
  }
  const Tensor routed = routed_experts(x, weights, experts, moe.top_k,
                                       std::bind_front(activate, self.config.activation))
                            .named(self.prefix + "experts");
  return shared ? shared + routed : routed;
}

}  // namespace braid::model
