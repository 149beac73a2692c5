#include "braid/tools/plan/dry_run.h"

#include <algorithm>
#include <map>

#include "braid/device/pool.h"

namespace braid::plan {
namespace {

using executor::LiveRange;
using executor::Program;
using graph::Segment;
using graph::Storage;

/// Each instruction's segment, in the order of the live ranges' time.
std::vector<Segment> segments_over_time(const Program& program) {
  std::vector<Segment> all;
  for (const std::vector<executor::Instruction>& segment : program.segments) {
    for (const executor::Instruction& instruction : segment)
      all.push_back(instruction.node.segment);
  }
  return all;
}

/// The instruction during which the most bytes are live in a ring, or else in the shared bytes.
int64_t peak_moment(const Program& program, graph::Ring ring) {
  std::map<int64_t, int64_t> changes;
  for (const LiveRange& range : program.live_ranges) {
    if (program.ring_at(range.bytes.begin) != ring) continue;
    changes[range.lifetime.begin] += range.bytes.size();
    changes[range.lifetime.end] -= range.bytes.size();
  }
  int64_t alive = 0;
  int64_t most = 0;
  int64_t moment = 0;
  for (const auto& [time, change] : changes) {
    alive += change;
    if (alive <= most) continue;
    most = alive;
    moment = time;
  }
  return moment;
}

int64_t checkpoint_bytes(const compiler::StepProgram& step) {
  int64_t elements = 0;
  for (const compiler::OwnedParameter& parameter : step.parameters)
    elements += size_of(parameter.shape) * std::ssize(parameter.values);
  return elements * size_of(DType::F32);
}

NamedBytes purposes_of(const Program& program) {
  std::map<Storage, int64_t> blocks;
  for (const executor::Allocation& block : program.allocations)
    blocks[block.storage] += pool_bytes(block.bytes, program.target.alignment);
  const std::array moments{peak_moment(program, graph::kSlot), peak_moment(program, graph::kInbox),
                           peak_moment(program, graph::kOutbox),
                           peak_moment(program, graph::kRings)};
  const std::vector<Segment> segments = segments_over_time(program);
  int64_t saved = 0;
  int64_t transient = 0;
  int64_t workspace = 0;
  for (const LiveRange& range : program.live_ranges) {
    const graph::Ring ring = program.ring_at(range.bytes.begin);
    if (!range.lifetime.contains(moments.at(ring))) continue;
    const bool is_saved = segments[range.lifetime.begin] <= Segment::Send &&
                          segments[range.lifetime.end - 1] > Segment::Send;
    (range.is_workspace ? workspace
     : is_saved         ? saved
                        : transient) +=
        range.bytes.size() * (ring == graph::kRings ? 1 : program.rings[ring].count);
  }
  return {{"weights", blocks[Storage::Parameter]},
          {"gradients", blocks[Storage::Accumulator]},
          {"optimizer_state", blocks[Storage::OptimizerState]},
          {"checkpoint_snapshot", blocks[Storage::Snapshot]},
          {"tokens", blocks[Storage::Input]},
          {"saved_activations", saved},
          {"other_activations", transient},
          {"workspace", workspace},
          {"gaps", blocks[Storage::Arena] - saved - transient - workspace}};
}

NamedBytes outside_peak(const compiler::ParallelPlan& plan, const compiler::StepProgram& step) {
  const Config& config = plan.config();
  if (!config.uses_gpus()) return {};
  int64_t groups = 0;
  for (size_t kind = 0; kind < parallel::kGroupKinds; ++kind) {
    const auto which = static_cast<parallel::GroupKind>(kind);
    if (plan.mesh().uses(which) && plan.mesh().process_group(which, step.rank).size > 1) ++groups;
  }
  const bool may_use_nccl = config.comm.backend != Config::Comm::Backend::Host;
  return {{"collective_scratch", may_use_nccl ? groups * backend::NcclGroup::kScratchBytes : 0},
          {"pinned_snapshot", step.has_snapshot ? step.snapshot_bytes : 0}};
}

NamedBytes largest_of(const compiler::StepProgram& step) {
  constexpr size_t kShown = 8;
  NamedBytes all;
  for (const compiler::OwnedParameter& parameter : step.parameters) {
    if (parameter.held_bytes > 0) all.emplace_back(parameter.name, parameter.held_bytes);
  }
  for (const LiveRange& range : step.program.live_ranges)
    all.emplace_back(range.names[0], range.bytes.size());
  std::stable_sort(all.begin(), all.end(),
                   [](const auto& a, const auto& b) { return a.second > b.second; });
  // Every layer with experts has the same workspace, at another time.
  const auto repeats = [](const auto& a, const auto& b) {
    const std::string_view stem = "workspace/further_rounds";
    return a.second == b.second && a.first.starts_with(stem) && b.first.starts_with(stem);
  };
  all.erase(std::unique(all.begin(), all.end(), repeats), all.end());
  all.resize(std::min(all.size(), kShown));
  return all;
}

}  // namespace

std::vector<ArenaUsage> arena_over_step(const Program& program) {
  std::vector<ArenaUsage> moments;
  int64_t in_other_places = 0;
  for (const Program::RingLayout& ring : program.rings)
    in_other_places += (ring.count - 1) * ring.first.size();
  for (const Segment segment : segments_over_time(program)) {
    if (segment <= Segment::Update) moments.push_back({segment, in_other_places});
  }
  for (const LiveRange& range : program.live_ranges) {
    const Range life = intersect(range.lifetime, {0, std::ssize(moments)});
    for (ArenaUsage& moment : std::span(moments).subspan(life.begin, life.size()))
      (range.is_workspace ? moment.workspace_bytes : moment.activation_bytes) += range.bytes.size();
  }
  return moments;
}

DryRun describe(const compiler::ParallelPlan& plan, const compiler::StepProgram& step) {
  const Program& program = step.program;
  DryRun run{
      .parameters = config::count_parameters(plan.config().model),
      .flops_per_step = plan.flops_per_token() * static_cast<double>(plan.config().batch_tokens()),
      .peak_bytes = program.peak_bytes(),
      .arena_bytes = program.allocations[Program::kArena].bytes,
      .arena_lower_bound_bytes = program.arena_lower_bound,
      .traffic = traffic_in_step(plan, step),
      .checkpoint_bytes = checkpoint_bytes(step),
      .by_purpose = purposes_of(program),
      .largest = largest_of(step),
      .outside_peak = outside_peak(plan, step)};
  run.replayed_flops_per_step =
      run.flops_per_step / 3 *
      (program.flops(Segment::Backward) + program.flops(Segment::WeightGradient)) /
      std::max(program.flops(Segment::Forward), 1.0);
  return run;
}

}  // namespace braid::plan
