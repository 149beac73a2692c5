#include "braid/tools/plan/layout_search.h"

#include <map>
#include <utility>

#include "braid/base/text.h"
#include "braid/compiler/fit.h"
#include "braid/config/options.h"
#include "braid/tools/plan/guess.h"

namespace braid::plan {
namespace {

using passes::Recompute;

/// A device mesh with one ZeRO stage and recomputation mode. Its micro-batch halves until it fits.
struct Candidate {
  parallel::Options layout;
  int64_t micro_batch;
  Recompute recompute;
  double guess = 0;
  std::optional<Forecast> forecast;  ///< Set once the candidate may fit.
};

using MeshSizes = std::array<int64_t, 4>;

MeshSizes mesh_of(const parallel::Options& layout) {
  return {layout.tensor, layout.context, layout.pipeline, layout.expert};
}

/// A best-first search: the fastest candidate's guess becomes a forecast, and then a memory plan.
class LayoutSearch {
 public:
  LayoutSearch(const Config& given, int ranks, const Machine& machine)
      : given_(given),
        parameters_(config::count_parameters(given.model)),
        ranks_(ranks),
        machine_(machine) {
    Config config = given;
    config.parallel = {};
    const compiler::ParallelPlan alone(config, 1, &profiles_);
    const int64_t most_expert_ranks = parameters_.routed > 0 ? given.model.moe.experts : 1;
    for (const parallel::Options& layout :
         parallel::factorings(given.parallel, ranks, given.model.layers)) {
      const int64_t data = ranks / layout.model_ranks();
      // Shares describe the machines of the data-parallel ranks, so they rule out any other number.
      if (layout.tensor > given.model.heads || layout.context > given.data.seq_len ||
          layout.shares.size() != given.parallel.shares.size()) {
        continue;
      }
      config.parallel = layout;
      if (data % layout.replicate != 0) config.parallel.replicate = 1;
      config.train.micro_batch =
          std::min(given.train.micro_batch, ceil_div(given.train.global_batch, data));
      if (layout.pipeline > 1 && layout.pipeline != given.parallel.pipeline)
        config.train.micro_batch =
            std::min(config.train.micro_batch, config::default_micro_batch(config, ranks));
      const int64_t shard_group = data / config.parallel.replicate;
      for (int64_t expert = 1; expert <= std::min(shard_group, most_expert_ranks); ++expert) {
        if (shard_group % expert != 0) continue;
        config.parallel.expert = expert;
        add(config, alone.flops_per_token());
      }
    }
  }

  std::vector<Proposal> run() {
    while (!queue_.empty() && found_.size() < kProposals &&
           (work_ < 2 * kMostWork || found_.empty())) {
      auto entry = queue_.extract(queue_.begin());
      Candidate& candidate = entry.mapped();
      if (has_found(candidate.layout)) continue;
      if (candidate.forecast) {
        const std::optional<Proposal> proposal = fitted(candidate, *candidate.forecast);
        if (proposal) found_.push_back(*proposal);
        if (proposal || !halve(candidate)) continue;
      } else if (work_ > kMostWork) {
        continue;
      } else if (const double later = corrected(candidate); later > entry.key()) {
        entry.key() = later;
        queue_.insert(std::move(entry));
        continue;
      }
      if (!advance(candidate)) continue;
      entry.key() = candidate.forecast->step_seconds;
      queue_.insert(std::move(entry));
    }
    const auto seconds = [](const Proposal& proposal) { return proposal.forecast.step_seconds; };
    std::ranges::stable_sort(found_, {}, seconds);
    work_ = 0;
    for (Proposal& proposal : found_) {
      if (work_ < kMostWork / 2) try_schedules(proposal);
    }
    std::ranges::stable_sort(found_, {}, seconds);
    return found_;
  }

 private:
  static constexpr size_t kProposals = 5;
  /// The search's budget, in sketched layers: a second or two. No new candidate starts beyond it.
  static constexpr int64_t kMostWork = 3'000;
  static constexpr int64_t kSketchesInAPlan = 4;
  static constexpr int64_t kExpertsInALayer = 64;  ///< So many count as one more layer.

  /// Without memory.limit, there is no reason to recompute, or to change the ZeRO stage.
  void add(Config config, double flops_per_token) {
    const Config::Memory& memory = given_.memory;
    parallel::Options& layout = config.parallel;
    const int64_t micro_batch = config.train.micro_batch;
    const auto guess_seconds = [&] {
      return guess_step_seconds(config, ranks_, flops_per_token, parameters_, machine_);
    };
    // The config's own mesh goes first, so that the search cannot miss it.
    const auto enqueue = [&](Recompute mode, double guess) {
      queue_.emplace(mesh_of(layout) == mesh_of(given_.parallel) ? 1e-9 * guess : guess,
                     Candidate{layout, micro_batch, mode, guess});
    };
    if (memory.limit == 0)
      return enqueue(memory.recompute.value_or(Recompute::None), guess_seconds());
    const int64_t held =
        (parameters_.total - parameters_.routed + parameters_.routed / layout.expert) /
        (layout.tensor * layout.pipeline);
    for (layout.zero = std::min<int64_t>(layout.zero, 1); layout.zero <= 3; ++layout.zero) {
      const int64_t whole_copies = std::array{4, 2, 1, 0}.at(layout.zero);
      if (held * whole_copies * size_of(DType::F32) > memory.limit) continue;
      const double seconds = guess_seconds() * (1 + 0.002 * static_cast<double>(layout.zero));
      for (const auto& [mode, cost] :
           {std::pair{Recompute::None, 1.0}, {Recompute::Mhc, 1.015}, {Recompute::Full, 1.05}}) {
        if (memory.recompute.value_or(mode) == mode) enqueue(mode, seconds * cost);
      }
    }
  }

  bool has_found(const parallel::Options& layout) const {
    return std::any_of(found_.begin(), found_.end(), [&](const Proposal& other) {
      return mesh_of(other.layout) == mesh_of(layout);
    });
  }

  /// The guess, scaled by how wrong it was for the first forecast on the same mesh, at the nearest
  /// ZeRO stage that is no higher; or else 0.
  double corrected(const Candidate& candidate) const {
    for (int64_t zero = candidate.layout.zero; zero >= 0; --zero) {
      const auto found = corrections_.find({mesh_of(candidate.layout), zero});
      if (found != corrections_.end()) return candidate.guess * found->second;
    }
    return 0;
  }

  static bool halve(Candidate& candidate) {
    return std::exchange(candidate.micro_batch, ceil_div(candidate.micro_batch, 2)) > 1;
  }

  compiler::ParallelPlan plan_of(const Candidate& candidate) {
    Config config = given_;
    config.parallel = candidate.layout;
    config.train.micro_batch = candidate.micro_batch;
    return {std::move(config), ranks_, &profiles_};
  }

  int64_t sketch_work() const {
    const model::ModelConfig& model = given_.model;
    return model.layers + model.layers * model.moe.experts / kExpertsInALayer;
  }

  /// A small model's plan may cost more for its ranks or micro-batches than for its layers.
  int64_t work_of(const compiler::ParallelPlan& plan) const {
    const int64_t simulated = simulated_micro_batches(plan);
    return std::max({sketch_work(), int64_t{plan.mesh().data()} / 1024,
                     simulated > compiler::kMostMicroBatches ? 0 : simulated / 512});
  }

  /// Forecasts the candidate at its largest micro-batch that may fit, by a lower bound on the
  /// memory of the first stage, which holds the most.
  bool advance(Candidate& candidate) {
    const int64_t limit = given_.memory.limit, guessed_for = candidate.micro_batch;
    const bool is_new = !candidate.forecast;
    do {
      const compiler::ParallelPlan plan = plan_of(candidate);
      work_ += work_of(plan);
      if (simulated_micro_batches(plan) > compiler::kMostMicroBatches) break;
      if (limit > 0 &&
          least_peak_bytes(sketch_step_program(plan, 0, candidate.recompute).program) > limit)
        continue;
      candidate.forecast = forecast(plan, candidate.recompute, machine_);
      if (is_new && candidate.micro_batch == guessed_for) {
        corrections_.try_emplace({mesh_of(candidate.layout), candidate.layout.zero},
                                 candidate.forecast->step_seconds / candidate.guess);
      }
      return true;
    } while (halve(candidate));
    return false;
  }

  /// The candidate as a proposal, if it fits.
  std::optional<Proposal> fitted(const Candidate& candidate, const Forecast& time) {
    const compiler::ParallelPlan plan = plan_of(candidate);
    work_ += kSketchesInAPlan * sketch_work();
    const int64_t peak = peak_rank_program(plan, candidate.recompute).program.peak_bytes();
    if (given_.memory.limit > 0 && peak > given_.memory.limit) return std::nullopt;
    return Proposal{candidate.layout, plan.assignment().largest(), candidate.recompute, peak, time};
  }

  /// Gives a pipeline the fastest schedule that fits, unless the config has chosen one.
  void try_schedules(Proposal& proposal) {
    using parallel::Schedule;
    const parallel::Options base = proposal.layout;
    if (base.pipeline == 1 || base.schedule != Schedule::OneFOneB || base.slack > 0) return;
    for (const auto& [schedule, slack] : {std::pair{Schedule::ZeroBubble, 0},
                                          {Schedule::Interleaved, 0},
                                          {Schedule::OneFOneB, 1},
                                          {Schedule::ZeroBubble, 1}}) {
      Candidate other{base, proposal.micro_batch, proposal.recompute};
      other.layout.schedule = schedule;
      other.layout.slack = slack;
      if (base.pipeline * other.layout.stage_chunks() > given_.model.layers) continue;
      const compiler::ParallelPlan plan = plan_of(other);
      work_ += work_of(plan);
      if (simulated_micro_batches(plan) > compiler::kMostMicroBatches) continue;
      const Forecast time = forecast(plan, other.recompute, machine_);
      if (time.step_seconds > 0.99 * proposal.forecast.step_seconds) continue;
      proposal = fitted(other, time).value_or(proposal);
    }
  }

  const Config& given_;
  compiler::ModelProfiles profiles_;
  config::ParameterCounts parameters_;
  int ranks_;
  const Machine& machine_;
  std::multimap<double, Candidate> queue_;  // Ordered by the seconds of a step.
  std::map<std::pair<MeshSizes, int64_t>, double> corrections_;
  std::vector<Proposal> found_;
  int64_t work_ = 0;
};

}  // namespace

std::vector<Proposal> best_layouts(const Config& config, int ranks, const Machine& machine) {
  return LayoutSearch(config, ranks, machine).run();
}

std::string flags_for(const Proposal& proposal, const Config& config) {
  std::string flags = parallel::flags_between(config.parallel, proposal.layout);
  flags += fmt::format(" --train.micro_batch={}", proposal.micro_batch);
  if (proposal.recompute != Recompute::None)
    flags += fmt::format(" --memory.recompute={}", name_of(proposal.recompute));
  return std::string(trim(flags));
}

}  // namespace braid::plan
