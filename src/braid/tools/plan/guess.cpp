#include "braid/tools/plan/guess.h"

#include <cmath>

namespace braid::plan {
namespace {

using parallel::GroupKind;

double real(int64_t count) { return static_cast<double>(count); }

/// The share of a collective's tensor that leaves each of its ranks.
double leaving(double ranks) { return 1 - 1 / ranks; }

/// The busiest rank's step, by its parts in seconds.
class Guess {
 public:
  Guess(const Config& config, int ranks, const config::ParameterCounts& parameters,
        const Machine& machine)
      : config_(config),
        model_(config.model),
        layout_(config.parallel),
        machine_(machine),
        mesh_(layout_, ranks),
        element_(real(size_of(model_.dtype))) {
    const int64_t sequences = ceil_div(config.train.global_batch, mesh_.data());
    micro_batches_ = real(ceil_div(sequences, config.train.micro_batch));
    tokens_ = real(sequences * config.data.seq_len) / real(layout_.context);
    const double splits = real(layout_.tensor * layout_.pipeline);
    common_weights_ = real(parameters.total - parameters.routed) / splits;
    if (parameters.routed == 0) return;
    expert_share_ = real(ceil_div(model_.moe.experts, layout_.expert)) / real(model_.moe.experts);
    expert_weights_ = expert_share_ * real(parameters.routed) / splits;
  }

  double step(double flops_per_token) const {
    const double computing = matmuls(flops_per_token);
    const double passes = std::max(
        computing + tensor_traffic() + context_traffic() + expert_traffic(), zero_traffic());
    const double shrinks =
        layout_.schedule == parallel::Schedule::ZeroBubble ? 2 : layout_.stage_chunks();
    const double bubble = passes * real(layout_.pipeline - 1) / micro_batches_ / shrinks;
    // Gradients are reduced beside the last backward pass, which the stage before waits for.
    // The weights are gathered after the update.
    const double last_backward = 2 * passes / micro_batches_ / 3;
    const double reducing = std::max(0.0, synchronising(real(size_of(DType::F32))) - last_backward);
    // Splitting a micro-batch also makes its kernels smaller.
    const double penalty = 1 + 0.01 * std::log2(layout_.tensor * layout_.context);
    return penalty * (passes + bubble) + reducing * real(layout_.pipeline) +
           synchronising(element_);
  }

 private:
  double sending(GroupKind kind, double bytes) const {
    return machine_.sending(
        mesh_, kind,
        kind == GroupKind::Expert ? Machine::Pattern::AllToAll : Machine::Pattern::Tree, bytes);
  }
  double of_stage(int64_t layers) const { return real(layers) / real(layout_.pipeline); }

  /// The rank with the most experts holds up the others. Each micro-batch reads the weights twice,
  /// and writes their gradients.
  double matmuls(double flops_per_token) const {
    double flops = flops_per_token * tokens_ / real(layout_.tensor * layout_.pipeline);
    if (expert_weights_ > 0) {
      const double chosen = real(model_.moe.top_k) / real(model_.moe.experts);
      flops += 6 * tokens_ * chosen * expert_weights_ * (real(layout_.expert) - 1 / expert_share_);
    }
    const double bytes = micro_batches_ * (common_weights_ + expert_weights_) *
                         (2 * element_ + real(size_of(DType::F32)));
    return (flops + config_.target().flops_per_byte * bytes) / machine_.flops_per_s;
  }

  /// In each pass, a layer's two sublayers all-gather and reduce-scatter their tokens. Every tensor
  /// rank also reads or writes all of those tokens, in three matmuls for each matrix.
  double tensor_traffic() const {
    const double bytes = of_stage(model_.layers) * tokens_ * real(model_.hidden) * element_ *
                         leaving(real(layout_.tensor));
    const double matrices = 7 + (expert_weights_ > 0 ? 3 : 0);
    return sending(GroupKind::Tensor, 8 * bytes) +
           3 * matrices * bytes * config_.target().flops_per_byte / machine_.flops_per_s;
  }

  double context_traffic() const {
    const int64_t width =
        ceil_div(model_.key_heads(), layout_.tensor) * (model_.key_width() + model_.value_width());
    return sending(GroupKind::Context, 2 * of_stage(model_.layers) * tokens_ *
                                           real((layout_.context - 1) * width) * element_);
  }

  /// In each pass, a token crosses to each rank that has any of its experts, and back.
  double expert_traffic() const {
    const double visits =
        real(layout_.expert - 1) * (1 - std::pow(1 - expert_share_, model_.moe.top_k));
    return sending(GroupKind::Expert, 4 * of_stage(model_.layers - model_.moe.dense_layers) *
                                          tokens_ * visits * real(model_.hidden) * element_);
  }

  /// Beside each micro-batch, ZeRO-2 reduces the gradients, and ZeRO-3 also gathers the weights
  /// twice.
  double zero_traffic() const {
    if (layout_.zero < 2) return 0;
    return micro_batches_ *
           synchronising(real(size_of(DType::F32)) + (layout_.zero == 3 ? 2 * element_ : 0));
  }

  /// One collective over the ranks that hold the same weights, of so many `bytes` for each weight.
  double synchronising(double bytes) const {
    const auto among = [&](GroupKind kind, double weights) {
      return sending(kind, bytes * weights * leaving(mesh_.process_group(kind, 0).size));
    };
    const bool shards = mesh_.uses(GroupKind::Shard);
    return among(shards ? GroupKind::Shard : GroupKind::Replica, common_weights_) +
           among(shards ? GroupKind::ExpertShard : GroupKind::ExpertReplica, expert_weights_);
  }

  const Config& config_;
  const model::ModelConfig& model_;
  const parallel::Options& layout_;
  const Machine& machine_;
  parallel::DeviceMesh mesh_;
  double element_;
  double micro_batches_ = 0, tokens_ = 0;
  double common_weights_ = 0, expert_weights_ = 0;  // Those that the rank holds.
  double expert_share_ = 0;                         // Of a layer's experts, on that rank.
};

}  // namespace

double guess_step_seconds(const Config& config, int ranks, double flops_per_token,
                          const config::ParameterCounts& parameters, const Machine& machine) {
  return Guess(config, ranks, parameters, machine).step(flops_per_token);
}

}  // namespace braid::plan
