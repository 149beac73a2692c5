#include "braid/train/fit.h"

#include <fmt/ranges.h>

#include "braid/base/units.h"

namespace braid::train {
namespace {

using passes::Recompute;

/// Cheapest first.
constexpr std::array kModes{Recompute::None, Recompute::Mhc, Recompute::Full};

/// Rank 0 has the larger part of whatever is split.
int64_t peak_of(const Config& config, int ranks, Recompute mode) {
  return build_step_program(config, {0, ranks}, mode).program.peak_bytes();
}

/// The largest micro-batch below `too_many` that fits, or 0.
int64_t largest_micro_batch(Config config, int ranks, Recompute mode, int64_t too_many) {
  int64_t fitting = 0;
  while (fitting + 1 < too_many) {
    const int64_t tried = config.train.micro_batch = fitting == 0 ? 1 : (fitting + too_many) / 2;
    (peak_of(config, ranks, mode) <= config.memory.limit ? fitting : too_many) = tried;
  }
  if (fitting == 0) return 0;
  return parallel::deal_micro_batches(config.train.global_batch, fitting, {0, ranks})
      .front()
      .size();
}

std::string advise(const Config& config, int ranks, const StepProgram& refused) {
  std::vector<std::string> ways;
  for (const Recompute mode : kModes) {
    if (mode == refused.recompute || peak_of(config, ranks, mode) > config.memory.limit) continue;
    ways.push_back(fmt::format("--memory.recompute={}", name_of(mode)));
    break;
  }
  for (const Recompute mode : {refused.recompute, Recompute::Mhc, Recompute::Full}) {
    const int64_t sequences = largest_micro_batch(config, ranks, mode, refused.micro_batch);
    if (sequences == 0) continue;
    ways.push_back(fmt::format("--train.micro_batch={}", sequences));
    if (mode != refused.recompute)
      ways.back() += fmt::format(" --memory.recompute={}", name_of(mode));
    break;
  }
  if (!ways.empty()) return fmt::format("it would fit with {}", fmt::join(ways, ", or with "));

  constexpr int kMostRanks = 1 << 16;
  Config leanest = config;
  leanest.train.micro_batch = 1;
  // With one layer, there is none to replay.
  const Recompute mode = config.model.layers == 1 ? Recompute::Mhc : Recompute::Full;
  const int64_t least = peak_of(leanest, kMostRanks, mode);
  for (int more = 2 * ranks; least <= config.memory.limit && more <= kMostRanks; more *= 2) {
    if (peak_of(leanest, more, mode) > config.memory.limit) continue;
    return fmt::format("it would fit on {} ranks, with --train.micro_batch=1 --memory.recompute={}",
                       more, name_of(mode));
  }
  return fmt::format(
      "on any number of ranks this model needs at least {} with train.threads = {}, so raise the "
      "limit, "
      "shrink the model, or use fewer threads, each of which has a workspace",
      format_bytes(least), config.train.threads);
}

}  // namespace

StepProgram fit_step_program(const Config& config, parallel::DataRank place) {
  const std::optional<Recompute> chosen = config.memory.recompute;
  if (config.memory.limit == 0)
    return build_step_program(config, place, chosen.value_or(Recompute::None));
  StepProgram fullest;
  for (const Recompute mode : kModes) {
    if (chosen && chosen != mode) continue;
    fullest = build_step_program(config, {0, place.ranks}, mode);
    if (fullest.program.peak_bytes() > config.memory.limit) continue;
    return place.rank == 0 ? std::move(fullest) : build_step_program(config, place, mode);
  }
  const int64_t needed = fullest.program.peak_bytes();
  throw InputError(
      "memory.limit is {}, but with memory.recompute = {} a rank needs {} ({} bytes); {}",
      format_bytes(config.memory.limit), name_of(fullest.recompute), format_bytes(needed), needed,
      advise(config, place.ranks, fullest));
}

}  // namespace braid::train
