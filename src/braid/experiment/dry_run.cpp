#include "braid/experiment/dry_run.h"

#include <algorithm>
#include <map>

#include "braid/memory/pool.h"

namespace braid::experiment {
namespace {

using executor::Program;
using executor::Tenancy;
using graph::Storage;

int64_t fullest_moment(const Program& program) {
  std::map<int64_t, int64_t> changes;
  for (const Tenancy& tenancy : program.tenancies) {
    changes[tenancy.lifetime.begin] += tenancy.bytes.size();
    changes[tenancy.lifetime.end] -= tenancy.bytes.size();
  }
  int64_t alive = 0;
  for (const auto& [time, change] : changes) {
    if ((alive += change) == program.arena_lower_bound) return time;
  }
  return 0;
}

NamedBytes purposes_of(const Program& program) {
  std::map<Storage, int64_t> blocks;
  for (const executor::Block& block : program.blocks)
    blocks[block.storage] += memory::pool_bytes(block.bytes);
  const int64_t moment = fullest_moment(program);
  const auto backward = std::ssize(program.segment(graph::Segment::Begin)) +
                        std::ssize(program.segment(graph::Segment::Forward));
  int64_t saved = 0;
  int64_t passing = 0;
  int64_t workspace = 0;
  for (const Tenancy& tenancy : program.tenancies) {
    if (!tenancy.lifetime.contains(moment)) continue;
    const bool is_saved = tenancy.lifetime.begin < backward && tenancy.lifetime.end > backward;
    (tenancy.is_workspace ? workspace : is_saved ? saved : passing) += tenancy.bytes.size();
  }
  return {{"weights", blocks[Storage::Pool]},
          {"gradients", blocks[Storage::Sum]},
          {"optimizer_state", blocks[Storage::State]},
          {"tokens", blocks[Storage::Input]},
          {"saved_activations", saved},
          {"other_activations", passing},
          {"workspace", workspace},
          {"gaps", blocks[Storage::Arena] - saved - passing - workspace}};
}

NamedBytes largest_of(const train::StepProgram& step) {
  constexpr size_t kShown = 8;
  NamedBytes all;
  for (const train::OwnedParameter& parameter : step.parameters) {
    all.emplace_back(parameter.name, size_of(parameter.shape) * size_of(DType::F32));
  }
  for (const Tenancy& tenancy : step.program.tenancies)
    all.emplace_back(tenancy.names[0], tenancy.bytes.size());
  std::stable_sort(all.begin(), all.end(),
                   [](const auto& a, const auto& b) { return a.second > b.second; });
  all.resize(std::min(all.size(), kShown));
  return all;
}

}  // namespace

DryRun describe(const train::Config& config, const train::StepProgram& step) {
  const Program& program = step.program;
  DryRun run{.parameters = step.parameter_count(),
             .flops_per_step = step.flops_per_token * static_cast<double>(config.batch_tokens()),
             .peak_bytes = program.peak_bytes(),
             .arena_bytes = program.blocks[Program::kArena].bytes,
             .arena_lower_bound_bytes = program.arena_lower_bound,
             .by_purpose = purposes_of(program),
             .largest = largest_of(step)};
  run.replayed_flops_per_step = run.flops_per_step / 3 *
                                static_cast<double>(program.replayed_flops) /
                                static_cast<double>(program.forward_flops);
  for (const train::OwnedParameter& parameter : step.parameters) {
    if (parameter.shape.front().axis != Axis::Vocab)
      run.non_embedding_parameters += size_of(parameter.shape);
  }
  return run;
}

}  // namespace braid::experiment
