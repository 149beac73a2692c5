#pragma once

#include <set>
#include <span>

#include "braid/graph/graph.h"

// Rewrites that keep a graph's results. `run_passes` has their order.

namespace braid::passes {

/// Mixed precision: stores a weight in bf16 if all its readers compute in bf16 and would round it
/// anyway. The optimizer keeps f32 master weights.
void cast_weights_to_bf16(graph::Graph& graph);

/// Before differentiation: joins an mHC entry (`post` or `spread`), the mappings and collapse that
/// read its streams, and the norm after them into one node, which passes over the streams once.
void fuse_mhc(graph::Graph& graph);

/// For a zero-bubble schedule, right after differentiation: moves the matmuls that give weights'
/// gradients, and what reads those, into the WeightGradient segment.
void defer_weight_gradients(graph::Graph& graph);

/// Gradient accumulation fusion, after differentiation: where a term is computed only to be added
/// to an accumulator or another gradient, has the term's op accumulate there directly.
void fuse_accumulation(graph::Graph& graph);

/// Apart gives each primitive a kernel of its own, for comparison.
enum class Fusing : bool { Apart, Together };

/// Turns each run of primitives into one kernel, which stores only the values that other nodes
/// read. Backward kernels recompute the rest. A graph with primitives cannot run without this pass.
void fuse_primitives(graph::Graph& graph, Fusing fusing = Fusing::Together);

/// Has the backward pass repeat the forward pass's all-gathers in these process groups, a sublayer
/// ahead, so that only the shards are saved. What its first sublayer needs stays saved.
void regather(graph::Graph& graph, const std::set<size_t>& groups);

/// The modes of activation recomputation (activation checkpointing), cheapest first.
enum class Recompute : uint8_t {
  None,
  Mhc,  ///< Keeps the sublayers' outputs, but the streams only between spans of sublayers.
  Full  ///< Keeps only the activations that pass from layer to layer.
};

constexpr std::string_view name_of(Recompute mode) {
  return mode == Recompute::None ? "none" : mode == Recompute::Mhc ? "mhc" : "full";
}

/// Has the backward pass run forward nodes again, instead of keeping their results. This pass
/// follows those above so that they decide alike in every mode, which keeps the bits the same. If
/// the backward pass `follows_at_once`, the last layer and the head are not worth recomputing.
void recompute(graph::Graph& graph, Recompute mode, bool follows_at_once = true);

/// Takes the loss and its gradient in one pass over the logits, as the backward pass begins, unless
/// that gradient depends on the logsumexp: with a z-loss, or a vocabulary that ranks share. The
/// forward pass then computes the loss only for evaluation.
void fuse_loss(graph::Graph& graph);

/// What a caller adds to the passes. Without `differentiate`, the graph stays a forward pass.
struct PassOptions {
  std::function<void()> parallelize;    ///< Cuts the forward graph down to one rank's.
  std::function<void()> differentiate;  ///< Adds the backward pass.
  Recompute recompute = Recompute::None;
  bool backward_follows_at_once = true;
  bool fuses_loss = false;  ///< Only the CPU gains by it.
  bool defers_weight_gradients = false;
  std::set<size_t> regathering_groups;
};

/// Runs the passes above on a model's forward graph, and verifies the graph after each.
void run_passes(graph::Graph& graph, const PassOptions& options = {});

/// The bytes that the forward pass saves at one mHC boundary, and at all other ops before it.
struct Boundary {
  int64_t bytes = 0;
  int64_t others_before = 0;
};

/// The boundaries to keep, and not recompute, for the lowest peak memory. The last is always kept.
std::vector<bool> choose_kept(std::span<const Boundary> boundaries);

}  // namespace braid::passes
