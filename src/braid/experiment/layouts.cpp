#include "braid/experiment/layouts.h"

#include <cmath>
#include <deque>
#include <map>

#include "braid/base/text.h"
#include "braid/train/fit.h"
#include "braid/train/options.h"

namespace braid::experiment {
namespace {

using passes::Recompute;
using train::Config;

/// A mesh's settings that are yet to be tried, cheapest first.
struct Candidate {
  Config config;
  struct Settings {
    int64_t micro_batch;
    int64_t zero;
    Recompute recompute;
  };
  std::deque<Settings> untried;
  std::optional<Forecast> forecast;  ///< Of the first of those, once it may fit.

  train::Blueprint blueprint(const Settings& settings, int ranks) const {
    Config changed = config;
    changed.train.micro_batch = settings.micro_batch;
    changed.parallel.zero = settings.zero;
    return {changed, ranks};
  }
};

Candidate candidate_of(const Config& config) {
  Candidate candidate{config};
  const int64_t zero = config.parallel.zero;
  for (const Recompute mode : {Recompute::None, Recompute::Mhc, Recompute::Full}) {
    if (config.memory.recompute.value_or(mode) != mode) continue;
    candidate.untried.push_back({config.train.micro_batch, zero, mode});
    if (config.memory.limit == 0) break;
    if (config.train.micro_batch > 1) candidate.untried.push_back({1, zero, mode});
    if (zero < 3) candidate.untried.push_back({1, 3, mode});
  }
  return candidate;
}

/// A hopeful guess at a step's seconds: the products of the rank with the most, the bubble of equal
/// stages, and a little against the axes that talk most.
double guess(const Config& config, int ranks, double flops_per_token, const Machine& machine) {
  const parallel::Options& layout = config.parallel;
  const int64_t sequences = ceil_div(config.train.global_batch, ranks / layout.model_ranks());
  const int64_t rounds = ceil_div(sequences, config.train.micro_batch);
  const double talk = 1 + 0.01 * std::log2(layout.tensor * layout.context) +
                      (layout.tensor > machine.ranks_per_node ? 0.1 : 0);
  return talk * flops_per_token * static_cast<double>(sequences * config.data.seq_len) /
         static_cast<double>(layout.model_ranks()) / machine.flops_per_s *
         static_cast<double>(rounds + layout.pipeline - 1) / static_cast<double>(rounds);
}

/// Always refines the candidate that looks fastest: a guess to a forecast, and that to a memory
/// plan.
class Search {
 public:
  Search(const Config& given, int ranks, const Machine& machine)
      : ranks_(ranks), machine_(machine) {
    Config config = given;
    config.parallel = {};
    const double flops_per_token = train::Blueprint(config, 1).flops_per_token();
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
      queue_.emplace(guess(config, ranks, flops_per_token, machine), candidate_of(config));
    }
  }

  std::vector<Proposal> run() {
    while (!queue_.empty() && found_.size() < kProposals &&
           (work_ < 2 * kMostWork || found_.empty())) {
      auto entry = queue_.extract(queue_.begin());
      Candidate& candidate = entry.mapped();
      if (candidate.forecast) {
        if (accept(candidate)) continue;
        candidate.untried.pop_front();
      } else if (work_ > kMostWork ||
                 !may_fit(candidate.blueprint(candidate.untried.back(), ranks_),
                          candidate.untried.back().recompute)) {
        continue;
      }
      if (!advance(candidate)) continue;
      entry.key() = candidate.forecast->step_seconds;
      queue_.insert(std::move(entry));
    }
    std::stable_sort(found_.begin(), found_.end(), [](const Proposal& a, const Proposal& b) {
      return a.forecast.step_seconds < b.forecast.step_seconds;
    });
    return found_;
  }

 private:
  static constexpr size_t kProposals = 5;
  /// In layers that are sketched: a second or two. No new candidate is taken up after that.
  static constexpr int64_t kMostWork = 4'000;
  static constexpr int64_t kSketchesInAPlan = 4;

  /// By a bound on the first stage, which holds the most micro-batches.
  bool may_fit(const train::Blueprint& blueprint, Recompute mode) {
    const int64_t limit = blueprint.config().memory.limit;
    work_ += blueprint.config().model.layers;
    return limit == 0 || least_peak_bytes(sketch_step_program(blueprint, 0, mode).program) <= limit;
  }

  /// To its cheapest settings that may fit.
  bool advance(Candidate& candidate) {
    for (; !candidate.untried.empty(); candidate.untried.pop_front()) {
      const Recompute mode = candidate.untried.front().recompute;
      const train::Blueprint blueprint = candidate.blueprint(candidate.untried.front(), ranks_);
      if (!may_fit(blueprint, mode)) continue;
      candidate.forecast = forecast(blueprint, mode, machine_);
      return true;
    }
    return false;
  }

  bool accept(const Candidate& candidate) {
    const Recompute mode = candidate.untried.front().recompute;
    const train::Blueprint blueprint = candidate.blueprint(candidate.untried.front(), ranks_);
    const Config& config = blueprint.config();
    work_ += kSketchesInAPlan * config.model.layers;
    const int64_t peak = fullest_step_program(blueprint, mode).program.peak_bytes();
    if (config.memory.limit > 0 && peak > config.memory.limit) return false;
    found_.push_back(
        {config.parallel, blueprint.deal().largest(), mode, peak, *candidate.forecast});
    return true;
  }

  int ranks_;
  const Machine& machine_;
  std::multimap<double, Candidate> queue_;  // By the seconds of a step.
  std::vector<Proposal> found_;
  int64_t work_ = 0;
};

}  // namespace

std::vector<Proposal> best_layouts(const Config& config, int ranks, const Machine& machine) {
  return Search(config, ranks, machine).run();
}

std::string flags_for(const Proposal& proposal, const Config& config) {
  std::string flags = parallel::flags_between(config.parallel, proposal.layout);
  flags += fmt::format(" --train.micro_batch={}", proposal.micro_batch);
  if (proposal.recompute != Recompute::None)
    flags += fmt::format(" --memory.recompute={}", name_of(proposal.recompute));
  return std::string(trim(flags));
}

}  // namespace braid::experiment
