#include "braid/compiler/parallel_plan.h"

#include <mutex>

#include "braid/base/random.h"
#include "braid/base/text.h"
#include "braid/compiler/weight_groups.h"
#include "braid/graph/autodiff.h"
#include "braid/model/sublayer.h"
#include "braid/model/transformer.h"
#include "braid/model/weight_list.h"
#include "braid/ops/sums.h"
#include "braid/parallel/pipeline_parallel.h"

namespace braid::compiler {
namespace {

using graph::Segment;
using graph::Tensor;
using parallel::MicroBatchAssignment;

parallel::DeviceMesh checked_mesh(const Config& config, int ranks) {
  parallel::check_possible(config.parallel, ranks,
                           std::ssize(model::sublayers_of(config.model)) + 1);
  return {config.parallel, ranks, config.optimizer.method == optim::Method::Muon};
}

MicroBatchAssignment assign(const Config& config, const parallel::DeviceMesh& mesh,
                            int64_t sequences, int64_t limit) {
  std::vector<double> shares = config.parallel.shares;
  shares.resize(mesh.data(), 1);
  return {sequences, limit, shares,
          config.train.reproducible ? MicroBatchAssignment::Cut::Fixed
                                    : MicroBatchAssignment::Cut::ForRanks};
}

/// Whether `passes::fuse_loss` will apply to the ranks' own graphs.
bool fuses_loss(const Config& config) {
  return config.target().is_host && config.parallel.tensor == 1 && config.optimizer.z_loss == 0;
}

/// The forward and backward passes of the whole model on one rank, over `tokens`.
executor::Program whole_model(const Config& config, int64_t tokens, GroupedWeights& weights) {
  graph::Graph graph;
  const Tensor ids = graph.add({"", DType::I32, {{tokens, Axis::Token}}, graph::Storage::Input});
  model::Parameters parameters(graph, 0);
  const Tensor losses =
      model::token_losses(config.model, parameters, {ids, config.data.seq_len}, ids)
          .of_tokens.as_output();
  weights = group_weights(config, parameters);
  const auto differentiate = [&] {
    graph::differentiate(graph, {{losses.id(), losses.like().as_output()}},
                         {ops::add, [](Tensor, Tensor term) { term.as_output(); }});
  };
  passes::run_passes(graph, {.differentiate = differentiate, .fuses_loss = fuses_loss(config)});
  return executor::order_streams(graph, config.target(), 0);
}

ModelProfile profile_of(const Config& config, int64_t tokens) {
  GroupedWeights weights;
  const executor::Program program = whole_model(config, tokens, weights);
  const size_t sublayers = model::sublayers_of(config.model).size() + 1;
  ModelProfile profile{
      .work = std::vector<double>(sublayers),
      .fingerprints = std::vector<uint64_t>(sublayers),
      .flops_per_token = model::flops_per_token(config.model, config.data.seq_len)};
  for (const Segment segment : {Segment::Forward, Segment::Backward}) {
    for (const executor::Instruction& instruction : program.segment(segment)) {
      const graph::Node& node = instruction.node;
      if (node.evaluation_only) continue;
      profile.work[node.scope.sublayer] += program.work(node, {{0, tokens}});
      uint64_t& fingerprint = profile.fingerprints[node.scope.sublayer];
      fingerprint = hash(fingerprint, node.op->name());
      for (const graph::ValueId id : node.inputs) {
        if (weights.contains(id)) fingerprint = hash(fingerprint, weights.at(id).group_index);
      }
      for (const kernels::View& view : program.extents(node.outputs))
        fingerprint = hash(hash(fingerprint, view.rows), view.bytes());
    }
  }
  for (const graph::Value& value : program.values) {
    for (const Dim& dim : value.shape) {
      const auto is_same = [&](const Dim& known) {
        return known.size == dim.size && known.axis == dim.axis && known.unit == dim.unit;
      };
      if (parallel::is_split({dim}) && std::ranges::none_of(profile.split_dims, is_same))
        profile.split_dims.push_back(dim);
    }
  }
  return profile;
}

}  // namespace

struct ParallelPlan::Schedules {
  std::mutex mutex;
  std::optional<parallel::PipelineSchedule> whole;
  std::map<int, parallel::StageSchedule> by_stage;
};

ParallelPlan::ParallelPlan(Config config, int ranks, ModelProfiles* profiles)
    : config_(std::move(config)),
      mesh_(checked_mesh(config_, ranks)),
      assignment_(assign(config_, mesh_, config_.train.global_batch, config_.train.micro_batch)),
      schedules_(std::make_shared<Schedules>()) {
  const int64_t tokens = assignment_.largest() * config_.data.seq_len;
  ModelProfiles own;
  ModelProfiles& known = profiles == nullptr ? own : *profiles;
  if (!known.contains(tokens)) known[tokens] = profile_of(config_, tokens);
  const ModelProfile& profile = known[tokens];
  for (int index = 1; index < config_.parallel.tensor; ++index) {
    const parallel::TensorSplit split = tensor_split(index), previous = tensor_split(index - 1);
    for (const Dim& dim : profile.split_dims) {
      if (split.part_of(dim).size() != previous.part_of(dim).size())
        distinct_tensor_ranks_.insert(index);
    }
  }
  first_sublayers_ =
      parallel::balance_stages(profile.work, mesh_.stages() * config_.parallel.stage_chunks());
  flops_per_token_ = profile.flops_per_token;
  fingerprints_ = profile.fingerprints;
}

parallel::TensorSplit ParallelPlan::tensor_split(int index) const {
  return {mesh_.process_group(parallel::GroupKind::Tensor, mesh_.rank_at({.tensor = index})),
          config_.target().split_unit, config_.model.heads, config_.model.key_heads()};
}

MicroBatchAssignment ParallelPlan::assignment(int64_t sequences) const {
  return assign(config_, mesh_, sequences, assignment_.largest());
}

const parallel::StageSchedule& ParallelPlan::schedule(int stage) const {
  const std::lock_guard lock(schedules_->mutex);
  auto& [mutex, whole, by_stage] = *schedules_;
  // A step with too many micro-batches never runs, and a shorter one tells what memory it needs.
  const int64_t count = assignment_.count();
  if (!whole)
    whole.emplace(config_.parallel,
                  count > kMostMicroBatches ? 8 * config_.parallel.pipeline : count);
  if (!by_stage.contains(stage)) by_stage[stage] = whole->of_stage(stage);
  return by_stage[stage];
}

graph::Arguments ParallelPlan::arguments(int rank, int64_t sequences, int64_t before) const {
  const ContextShard shard{mesh_.place(rank).context, config_.parallel.context};
  const int64_t length = shard.size(config_.data.seq_len);
  return {.tokens = {before * length, (before + sequences) * length},
          .sequence_parallel_tokens =
              split(sequences * length, config_.parallel.tensor, mesh_.place(rank).tensor),
          .sequence_tokens = sequences * config_.data.seq_len};
}

std::vector<executor::Task> ParallelPlan::tasks(int rank, const MicroBatchAssignment& assignment,
                                                const parallel::Actions& schedule) const {
  std::vector<graph::Arguments> by_micro_batch;
  int64_t before = 0;
  for (const Range micro_batch : assignment.micro_batches(mesh_.place(rank).data)) {
    by_micro_batch.emplace_back(arguments(rank, micro_batch.size(), before)).is_last = false;
    before += micro_batch.size();
  }
  by_micro_batch.back().is_last = true;
  std::vector<executor::Task> all;
  all.reserve(schedule.size());
  for (const parallel::Action& action : schedule)
    all.push_back(
        {action.segment, by_micro_batch[action.micro_batch], action.places, action.chunk});
  return all;
}

std::vector<executor::Task> ParallelPlan::step_tasks(int rank) const {
  std::vector<executor::Task> all =
      tasks(rank, assignment_, schedule(mesh_.place(rank).stage).actions);
  for (executor::Task& task : all) task.arguments.is_training = true;
  all.insert(all.begin(), {Segment::Begin});
  all.push_back({Segment::Totals});
  all.push_back({Segment::Update});
  return all;
}

int ParallelPlan::first_stage_like(int stage) const {
  if (stage == 0 || stage + 1 == mesh_.stages()) return stage;
  // What a stage receives depends on the sublayer before it.
  const auto kind = [&](int of) {
    std::vector<std::vector<uint64_t>> chunks;
    for (int piece = of; piece < std::ssize(first_sublayers_); piece += mesh_.stages()) {
      chunks.emplace_back(fingerprints_.begin() + first_sublayers_[piece] - 1,
                          fingerprints_.begin() + first_sublayers_[piece + 1]);
    }
    return chunks;
  };
  int first = 1;
  while (kind(first) != kind(stage)) ++first;
  return first;
}

// Data- and context-parallel ranks with equally many experts have equal arenas, and the first of
// them owns the largest shard of every ZeRO bucket.
std::vector<int> ParallelPlan::peak_rank_candidates() const {
  std::set<int> ranks;
  const auto first_with_fewer_experts =
      static_cast<int>(config_.model.moe.experts % config_.parallel.expert);
  for (int stage = 0; stage < mesh_.stages(); ++stage) {
    const int like = first_stage_like(stage);
    if (like != stage &&
        std::ranges::equal(schedule(stage).counts, schedule(like).counts, std::less_equal()))
      continue;
    for (const int tensor : distinct_tensor_ranks_) {
      for (const int data : {0, first_with_fewer_experts})
        ranks.insert(mesh_.rank_at({.data = data, .stage = stage, .tensor = tensor}));
    }
  }
  return {ranks.begin(), ranks.end()};
}

std::vector<std::string> ParallelPlan::warnings() const {
  std::vector<std::string> warnings = config::warnings_about(config_);
  int64_t idle = 0;
  for (int data = 0; data < mesh_.data(); ++data) idle += assignment_.sequences(data) == 0 ? 1 : 0;
  if (idle > 0) {
    const bool has_fixed_cut = config_.train.reproducible && assignment_.largest() > 1;
    warnings.push_back(fmt::format(
        "there is no sequence for {} of {}; {}", idle, counted(mesh_.data(), "data-parallel rank"),
        has_fixed_cut ? "train.reproducible assigns whole micro-batches, so lower train.micro_batch"
        : config_.train.global_batch >= mesh_.data()
            ? "their parallel.shares are too small for train.global_batch"
            : "raise train.global_batch, or split the model instead"));
  }
  if (config_.parallel.tensor > config_.model.heads) {
    warnings.push_back(
        fmt::format("parallel.tensor is {} and model.heads {}, so some ranks wait during attention",
                    config_.parallel.tensor, config_.model.heads));
  }
  if (config_.parallel.expert > 1 && config_.parallel.expert > config_.model.moe.experts) {
    warnings.push_back(
        fmt::format("parallel.expert is {} and moe.experts {}, so some ranks have no expert",
                    config_.parallel.expert, config_.model.moe.experts));
  }
  if (assignment_.count() < mesh_.stages()) {
    warnings.push_back(fmt::format(
        "a pipeline of {} stages with {} in a step is mostly idle; lower train.micro_batch, or "
        "raise train.global_batch",
        mesh_.stages(),
        assignment_.count() == 1 ? "1 micro-batch"
                                 : fmt::format("{} micro-batches", assignment_.count())));
  }
  return warnings;
}

}  // namespace braid::compiler
