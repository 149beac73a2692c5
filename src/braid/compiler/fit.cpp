#include "braid/compiler/fit.h"

#include <fmt/ranges.h>

#include "braid/base/units.h"

namespace braid::compiler {
namespace {

using passes::Recompute;

/// The modes of activation recomputation, from the least recomputed to the most.
constexpr std::array kModes{Recompute::None, Recompute::Mhc, Recompute::Full};

int64_t limit_of(const Config& config) {
  return config.memory.limit == 0 ? INT64_MAX : config.memory.limit;
}

/// Returns the peak rank's program, or nothing as soon as a rank needs more than `most` bytes.
std::optional<StepProgram> peak_rank_within(const ParallelPlan& plan, Recompute mode,
                                            int64_t most) {
  StepProgram peak_rank, with_snapshot;
  for (const int rank : plan.peak_rank_candidates()) {
    StepProgram step = build_step_program(plan, rank, mode);
    if (step.program.peak_bytes() > most) return std::nullopt;
    if (step.program.peak_bytes() > peak_rank.program.peak_bytes()) peak_rank = step;
    step.add_snapshot();
    if (step.program.peak_bytes() > with_snapshot.program.peak_bytes())
      with_snapshot = std::move(step);
  }
  const Config& config = plan.config();
  const bool has_room = with_snapshot.program.peak_bytes() <= limit_of(config);
  return config.checkpoint.saves() && has_room ? with_snapshot : peak_rank;
}

bool fits(const ParallelPlan& plan, Recompute mode) {
  return peak_rank_within(plan, mode, limit_of(plan.config())).has_value();
}

/// The largest micro-batch that fits and is smaller than the refused plan's, or 0.
int64_t largest_micro_batch(const ParallelPlan& refused, Recompute mode, ModelProfiles& profiles) {
  Config config = refused.config();
  int64_t largest = 0;
  for (int64_t fitting = 0, too_many = refused.assignment().largest(); fitting + 1 < too_many;) {
    const int64_t tried = config.train.micro_batch = fitting == 0 ? 1 : (fitting + too_many) / 2;
    const ParallelPlan plan(config, refused.mesh().ranks(), &profiles);
    if (fits(plan, mode)) {
      fitting = tried;
      largest = plan.assignment().largest();
    } else {
      too_many = tried;
    }
  }
  return largest;
}

std::vector<std::string> remedies_on_the_same_ranks(const ParallelPlan& refused, Recompute tried,
                                                    ModelProfiles& profiles) {
  std::vector<std::string> remedies;
  for (const Recompute mode : kModes) {
    if (mode == tried || !fits(refused, mode)) continue;
    remedies.push_back(fmt::format("--memory.recompute={}", name_of(mode)));
    break;
  }
  for (Config config = refused.config(); ++config.parallel.zero <= 3;) {
    if (!fits({config, refused.mesh().ranks(), &profiles}, tried)) continue;
    remedies.push_back(fmt::format("--parallel.zero={}", config.parallel.zero));
    break;
  }
  for (const Recompute mode : {tried, Recompute::Mhc, Recompute::Full}) {
    const int64_t sequences = largest_micro_batch(refused, mode, profiles);
    if (sequences == 0) continue;
    remedies.push_back(fmt::format("--train.micro_batch={}", sequences));
    if (mode != tried) remedies.back() += fmt::format(" --memory.recompute={}", name_of(mode));
    break;
  }
  return remedies;
}

std::string advise(const ParallelPlan& refused, Recompute tried) {
  ModelProfiles profiles;
  const std::vector<std::string> remedies = remedies_on_the_same_ranks(refused, tried, profiles);
  if (!remedies.empty())
    return fmt::format("it would fit with {}", fmt::join(remedies, ", or with "));

  constexpr int kMostRanks = 1 << 16;
  Config leanest = refused.config();
  leanest.train.micro_batch = 1;
  leanest.parallel.zero = 3;
  leanest.parallel.shares.clear();
  int ranks = refused.mesh().ranks();
  const int most = ranks * std::max(1, kMostRanks / ranks);
  const int64_t least =
      peak_rank_program({leanest, most, &profiles}, Recompute::Full).program.peak_bytes();
  for (; least <= leanest.memory.limit && ranks <= most; ranks *= 2) {
    if (!fits({leanest, ranks, &profiles}, Recompute::Full)) continue;
    return fmt::format(
        "it would fit on {} ranks, with --train.micro_batch=1 --memory.recompute=full {}", ranks,
        parallel::flags_between(refused.config().parallel, leanest.parallel));
  }
  const std::string threads = fmt::format(
      " at train.threads = {}, so raise the limit, use fewer threads, each of which has a "
      "workspace,",
      leanest.train.threads);
  return fmt::format(
      "with any number of data-parallel ranks it needs at least {}{} or split the model further "
      "with {}parallel.tensor, parallel.context or parallel.pipeline",
      format_bytes(least), leanest.uses_gpus() ? ", so raise the limit," : threads,
      leanest.model.moe.experts > 0 ? "parallel.expert, " : "");
}

}  // namespace

StepProgram peak_rank_program(const ParallelPlan& plan, Recompute recompute) {
  return peak_rank_within(plan, recompute, INT64_MAX).value();
}

StepProgram fit_peak_rank_program(const ParallelPlan& plan) {
  const Config::Memory& memory = plan.config().memory;
  for (const Recompute mode : kModes) {
    if (memory.recompute.value_or(mode) != mode) continue;
    if (auto step = peak_rank_within(plan, mode, limit_of(plan.config()))) return std::move(*step);
  }
  const Recompute tried = memory.recompute.value_or(Recompute::Full);
  const int64_t needed = peak_rank_program(plan, tried).program.peak_bytes();
  throw InputError(
      "memory.limit is {}, but with memory.recompute = {} a rank needs {} ({} bytes); {}",
      format_bytes(memory.limit), name_of(tried), format_bytes(needed), needed,
      advise(plan, tried));
}

StepProgram fit_step_program(const ParallelPlan& plan, int rank) {
  const Config& config = plan.config();
  if (plan.assignment().count() > kMostMicroBatches) {
    throw InputError(
        "a rank would have {} micro-batches in a step, and may have {}; raise train.micro_batch, "
        "or lower train.global_batch",
        plan.assignment().count(), kMostMicroBatches);
  }
  Recompute mode = config.memory.recompute.value_or(Recompute::None);
  bool has_snapshot = config.checkpoint.saves();
  if (config.memory.limit > 0) {  // Other ranks' memory matters only under a limit.
    const StepProgram peak_rank = fit_peak_rank_program(plan);
    mode = peak_rank.recompute;
    has_snapshot = peak_rank.has_snapshot;
  }
  StepProgram step = build_step_program(plan, rank, mode);
  if (has_snapshot) step.add_snapshot();
  return step;
}

}  // namespace braid::compiler
