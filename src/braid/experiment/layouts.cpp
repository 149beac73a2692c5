#include "braid/experiment/layouts.h"

#include <cmath>

#include "braid/base/text.h"
#include "braid/train/fit.h"
#include "braid/train/options.h"

namespace braid::experiment {
namespace {

using passes::Recompute;
using train::Config;

constexpr size_t kProposals = 5;

struct Candidate {
  Config config;
  double least_seconds;
  double promise;  ///< Lower is better. It also counts against the axes that talk most.
};

/// The products alone, on the rank with the most, and the bubble of equal stages.
double least_seconds(const Config& config, int ranks, double flops_per_token,
                     const Machine& machine) {
  const parallel::Options& layout = config.parallel;
  const int64_t sequences = ceil_div(config.train.global_batch, ranks / layout.model_ranks());
  const int64_t rounds = ceil_div(sequences, config.train.micro_batch);
  return flops_per_token * static_cast<double>(sequences * config.data.seq_len) /
         static_cast<double>(layout.model_ranks()) / machine.flops_per_s *
         static_cast<double>(rounds + layout.pipeline - 1) / static_cast<double>(rounds);
}

std::vector<Candidate> list_candidates(const Config& given, int ranks, const Machine& machine) {
  Config config = given;
  config.parallel = {};
  const double flops_per_token = train::Blueprint(config, 1).flops_per_token();
  std::vector<Candidate> all;
  for (const parallel::Options& layout :
       parallel::factorings(given.parallel, ranks, given.model.layers)) {
    const int64_t data = ranks / layout.model_ranks();
    // Shares describe the machines of the data-parallel ranks, so they rule out any other number.
    if (layout.tensor > given.model.kv_heads || layout.context > given.data.seq_len ||
        (!layout.shares.empty() && std::ssize(layout.shares) != data)) {
      continue;
    }
    config.parallel = layout;
    if (data % layout.replicate != 0) config.parallel.replicate = 1;
    config.train.micro_batch = given.train.micro_batch;
    if (layout.pipeline > 1)
      config.train.micro_batch =
          std::min(given.train.micro_batch, train::default_micro_batch(config, ranks));
    const double least = least_seconds(config, ranks, flops_per_token, machine);
    const bool tensor_is_far =
        !machine.link({config.parallel, ranks}, parallel::Team::Tensor).takes_the_core;
    all.push_back({config, least,
                   least * (1 + (tensor_is_far ? 0.1 : 0.03) * std::log2(layout.tensor) +
                            0.03 * std::log2(layout.context))});
  }
  std::stable_sort(all.begin(), all.end(),
                   [](const Candidate& a, const Candidate& b) { return a.promise < b.promise; });
  return all;
}

/// Finds the cheapest settings with which meshes fit.
class Fitter {
 public:
  Fitter(int ranks, const Machine& machine) : ranks_(ranks), machine_(machine) {}

  bool is_tired() const { return work_ > kMostWork; }

  std::optional<Proposal> fit(const Config& config) {
    const std::optional<Recompute> chosen = config.memory.recompute;
    if (config.memory.limit == 0) return attempt(config, chosen.value_or(Recompute::None));
    Config small = config;
    small.train.micro_batch = 1;
    Config lean = small;
    lean.parallel.zero = 3;
    if (!may_fit({lean, ranks_}, chosen.value_or(Recompute::Full))) return std::nullopt;
    std::vector<const Config*> configs{&config};
    if (config.train.micro_batch > 1) configs.push_back(&small);
    if (config.parallel.zero < 3) configs.push_back(&lean);
    for (const Recompute mode : {Recompute::None, Recompute::Mhc, Recompute::Full}) {
      if (chosen.value_or(mode) != mode) continue;
      for (const Config* tried : configs) {
        if (std::optional<Proposal> proposal = attempt(*tried, mode)) return proposal;
      }
    }
    return std::nullopt;
  }

 private:
  /// In values of graphs that are built: a few seconds' worth.
  static constexpr int64_t kMostWork = 1'500'000;

  /// By a bound on the first stage, which holds the most micro-batches.
  bool may_fit(const train::Blueprint& blueprint, Recompute mode) {
    const int64_t limit = blueprint.config().memory.limit;
    if (limit == 0) return true;
    const train::StepProgram step = train::sketch_step_program(blueprint, 0, mode);
    work_ += 3 * std::ssize(step.program.values);
    return executor::least_peak_bytes(step.program) <= limit;
  }

  std::optional<Proposal> attempt(const Config& config, Recompute mode) {
    const train::Blueprint blueprint(config, ranks_);
    if (!may_fit(blueprint, mode)) return std::nullopt;
    const train::StepProgram step = train::fullest_step_program(blueprint, mode);
    work_ += 3 * std::ssize(step.program.values) * std::ssize(blueprint.fullest_candidates());
    const int64_t peak = step.program.peak_bytes();
    if (config.memory.limit > 0 && peak > config.memory.limit) return std::nullopt;
    return Proposal{config.parallel, blueprint.deal().largest(), mode, peak,
                    forecast(blueprint, mode, machine_)};
  }

  int ranks_;
  const Machine& machine_;
  int64_t work_ = 0;
};

}  // namespace

std::vector<Proposal> best_layouts(const Config& config, int ranks, const Machine& machine) {
  std::vector<Proposal> best;
  Fitter fitter(ranks, machine);
  for (const Candidate& candidate : list_candidates(config, ranks, machine)) {
    if (fitter.is_tired()) break;
    if (best.size() == kProposals && candidate.least_seconds > best.back().forecast.step_seconds)
      continue;
    const std::optional<Proposal> proposal = fitter.fit(candidate.config);
    if (!proposal) continue;
    const auto slower = std::find_if(best.begin(), best.end(), [&](const Proposal& other) {
      return other.forecast.step_seconds > proposal->forecast.step_seconds;
    });
    best.insert(slower, *proposal);
    if (best.size() > kProposals) best.pop_back();
  }
  return best;
}

std::string flags_for(const Proposal& proposal, const Config& config) {
  std::string flags = parallel::flags_between(config.parallel, proposal.layout);
  flags += fmt::format(" --train.micro_batch={}", proposal.micro_batch);
  if (proposal.recompute != Recompute::None)
    flags += fmt::format(" --memory.recompute={}", name_of(proposal.recompute));
  return std::string(trim(flags));
}

}  // namespace braid::experiment
