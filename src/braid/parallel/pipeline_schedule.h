#pragma once

#include <optional>
#include <vector>

#include "braid/graph/stream_order.h"
#include "braid/parallel/common.h"
#include "braid/parallel/options.h"

// Pipeline schedules: the order in which each stage takes its micro-batches. Without pipeline
// parallelism there is one stage, and 1F1B is plain gradient accumulation.

namespace braid::parallel {

struct Action {
  Segment segment;
  int64_t micro_batch;
  int chunk;
  graph::Places places{};
};

using Actions = std::vector<Action>;

struct StageSchedule {
  Actions actions;
  graph::Places counts{};  ///< How many places of each ring the actions use.
};

/// Whether the stage has a WeightGradient segment. The first sends no gradient, and gains nothing.
inline bool defers_weight_gradients(const Options& options, int stage) {
  return options.schedule == Schedule::ZeroBubble && stage > 0;
}

/// A stage runs forward passes until it is some way ahead, and then alternates them with backward
/// passes. That is 1F1B (PipeDream-Flush). Interleaved 1F1B (Megatron-LM) takes groups of
/// micro-batches through one chunk after another. Zero-bubble (ZB-H1) puts off the weights'
/// gradients for as long as the stage then holds no more micro-batches than the first does.
///
/// The transfers get their places from one model of the whole step, in which each happens as its
/// pass ends. So a receive is posted before the pass that it should overlap, and all stages list
/// their transfers in one order, which rules out deadlock, and which NCCL demands.
class PipelineSchedule {
 public:
  PipelineSchedule(const Options& options, int64_t micro_batches);

  StageSchedule of_stage(int stage) const;

 private:
  /// A stage takes its turns in order. Each is a pass, or nothing.
  int64_t turns(int stage) const;
  std::optional<Action> pass_in(int stage, int64_t turn) const;
  int64_t lead(int stage) const;
  /// A piece is a chunk of a stage, counted through the whole model.
  int piece_of(int stage, const Action& pass) const { return pass.chunk * stages_ + stage; }
  /// The piece whose pass of the same kind comes just before, if any.
  std::optional<int> source_of(int stage, const Action& pass) const;
  size_t index_of(int piece, const Action& pass) const;
  void find_ends();
  Actions in_order(int stage) const;

  Options options_;
  int stages_, chunks_;
  int64_t micro_batches_;
  int64_t lead_per_stage_;
  int64_t groups_;
  std::vector<double> ends_;  // When each pass ends in the model, or 0 until that is known.
};

/// The forward part of a training schedule, for its first `micro_batches`.
Actions forward_only(Actions actions, int64_t micro_batches);

/// How long the stages take over their `schedules`, by graph::StreamOrder's rules, if no message is
/// buffered. `seconds` has an entry for each action. Returns nothing if the stages would deadlock,
/// or take a message for another.
std::optional<double> simulate(const std::vector<Actions>& schedules,
                               const std::vector<std::vector<double>>& seconds);

}  // namespace braid::parallel
