#include "braid/train/fit.h"

#include <fmt/ranges.h>

#include "braid/base/units.h"

namespace braid::train {
namespace {

using passes::Recompute;

/// Cheapest first.
constexpr std::array kModes{Recompute::None, Recompute::Mhc, Recompute::Full};

bool fits(const Blueprint& blueprint, Recompute mode) {
  const std::vector<int> ranks = blueprint.fullest_candidates();
  return std::all_of(ranks.begin(), ranks.end(), [&](int rank) {
    return build_step_program(blueprint, rank, mode).program.peak_bytes() <=
           blueprint.config().memory.limit;
  });
}

/// The largest micro-batch below the blueprint's that fits, or 0.
int64_t largest_micro_batch(const Blueprint& refused, Recompute mode) {
  Config config = refused.config();
  int64_t largest = 0;
  for (int64_t fitting = 0, too_many = refused.deal().largest(); fitting + 1 < too_many;) {
    const int64_t tried = config.train.micro_batch = fitting == 0 ? 1 : (fitting + too_many) / 2;
    const Blueprint blueprint(config, refused.mesh().ranks());
    if (fits(blueprint, mode)) {
      fitting = tried;
      largest = blueprint.deal().largest();
    } else {
      too_many = tried;
    }
  }
  return largest;
}

std::vector<std::string> ways_on_the_same_ranks(const Blueprint& refused, Recompute tried) {
  std::vector<std::string> ways;
  for (const Recompute mode : kModes) {
    if (mode == tried || !fits(refused, mode)) continue;
    ways.push_back(fmt::format("--memory.recompute={}", name_of(mode)));
    break;
  }
  for (Config config = refused.config(); ++config.parallel.zero <= 3;) {
    if (!fits({config, refused.mesh().ranks()}, tried)) continue;
    ways.push_back(fmt::format("--parallel.zero={}", config.parallel.zero));
    break;
  }
  for (const Recompute mode : {tried, Recompute::Mhc, Recompute::Full}) {
    const int64_t sequences = largest_micro_batch(refused, mode);
    if (sequences == 0) continue;
    ways.push_back(fmt::format("--train.micro_batch={}", sequences));
    if (mode != tried) ways.back() += fmt::format(" --memory.recompute={}", name_of(mode));
    break;
  }
  return ways;
}

std::string advise(const Blueprint& refused, Recompute tried) {
  const std::vector<std::string> ways = ways_on_the_same_ranks(refused, tried);
  if (!ways.empty()) return fmt::format("it would fit with {}", fmt::join(ways, ", or with "));

  constexpr int kMostRanks = 1 << 16;
  Config leanest = refused.config();
  leanest.train.micro_batch = 1;
  leanest.parallel.zero = 3;
  leanest.parallel.shares.clear();
  int ranks = refused.mesh().ranks();
  const int most = ranks * std::max(1, kMostRanks / ranks);
  const int64_t least = fullest_step_program({leanest, most}, Recompute::Full).program.peak_bytes();
  for (; least <= leanest.memory.limit && ranks <= most; ranks *= 2) {
    if (!fits({leanest, ranks}, Recompute::Full)) continue;
    return fmt::format(
        "it would fit on {} ranks, with --train.micro_batch=1 --memory.recompute=full {}", ranks,
        parallel::flags_between(refused.config().parallel, leanest.parallel));
  }
  return fmt::format(
      "with any number of data-parallel ranks it needs at least {} at train.threads = {}, so raise "
      "the limit, use fewer threads, each of which has a workspace, or split the model further "
      "with parallel.tensor, parallel.context or parallel.pipeline",
      format_bytes(least), leanest.train.threads);
}

}  // namespace

StepProgram fullest_step_program(const Blueprint& blueprint, Recompute recompute) {
  const Config& config = blueprint.config();
  StepProgram fullest, with_snapshot;
  for (const int rank : blueprint.fullest_candidates()) {
    StepProgram step = build_step_program(blueprint, rank, recompute);
    if (step.program.peak_bytes() > fullest.program.peak_bytes()) fullest = step;
    step.add_snapshot();
    if (step.program.peak_bytes() > with_snapshot.program.peak_bytes())
      with_snapshot = std::move(step);
  }
  const bool has_room =
      config.memory.limit == 0 || with_snapshot.program.peak_bytes() <= config.memory.limit;
  return config.checkpoint.saves() && has_room ? with_snapshot : fullest;
}

Recompute fit_recompute(const Blueprint& blueprint) {
  const Config::Memory& memory = blueprint.config().memory;
  if (memory.limit == 0) return memory.recompute.value_or(Recompute::None);
  for (const Recompute mode : kModes) {
    if (memory.recompute.value_or(mode) == mode && fits(blueprint, mode)) return mode;
  }
  const Recompute tried = memory.recompute.value_or(Recompute::Full);
  const int64_t needed = fullest_step_program(blueprint, tried).program.peak_bytes();
  throw InputError(
      "memory.limit is {}, but with memory.recompute = {} a rank needs {} ({} bytes); {}",
      format_bytes(memory.limit), name_of(tried), format_bytes(needed), needed,
      advise(blueprint, tried));
}

StepProgram fit_step_program(const Blueprint& blueprint, int rank) {
  const Config& config = blueprint.config();
  StepProgram step = build_step_program(blueprint, rank, fit_recompute(blueprint));
  if (config.checkpoint.saves() &&
      (config.memory.limit == 0 || fullest_step_program(blueprint, step.recompute).has_snapshot)) {
    step.add_snapshot();
  }
  return step;
}

}  // namespace braid::train
