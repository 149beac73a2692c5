#include <fmt/format.h>

#include <set>

#include "braid/telemetry/time_spent.h"
#include "braid/tools/report/sections/sections.h"
#include "braid/tools/report/statistics.h"

namespace braid::report {
namespace {

/// Whether a key may change along one curve of the scaling charts.
bool follows_ranks(const Study& study, const std::set<std::string>& followers,
                   const std::string& key) {
  if (key == "ranks" || key == "train.seed") return true;
  const auto lists_it = [&](const RunRecord& run) {
    return run.is_swept && run.row.listed.contains(key);
  };
  if (std::any_of(study.records().begin(), study.records().end(), lists_it)) return false;
  std::map<int, std::set<std::string>> by_ranks;
  for (const RunRecord& run : study.records()) {
    if (run.settings.contains(key)) by_ranks[run.row.ranks].insert(run.settings.at(key));
  }
  // Four keys follow the rank count by themselves; any other may have been set along with it.
  return followers.contains(key) || key == "train.steps" || key == "optim.decay" ||
         (!is_of_model(key) && std::all_of(by_ranks.begin(), by_ranks.end(), [](const auto& entry) {
           return entry.second.size() == 1;
         }));
}

Chart memory_chart(const std::string& name, const Study::PlannedRun& plan) {
  const bool is_large = plan.run.peak_bytes >= int64_t{1} << 32;
  const double unit = is_large ? 0x1p30 : 0x1p20;
  Chart chart{"Memory plan of " + name,
              {"Operation, in the order of one micro-batch and the update"},
              {is_large ? "Memory (GiB)" : "Memory (MiB)", false, {0}}};
  chart.figure = "memory";
  chart.choice = {name};
  const auto add = [&](const std::string& label, const char* style, size_t colour,
                       const auto& bytes_at) {
    Series& series = chart.series.emplace_back(Series{label, colour, style});
    for (size_t i = 0; i < plan.arena.size(); ++i)
      series.points.push_back(
          {static_cast<double>(i), static_cast<double>(bytes_at(plan.arena[i])) / unit});
  };
  std::map<std::string, int64_t> lasting(plan.run.by_purpose.begin(), plan.run.by_purpose.end());
  const std::vector<std::pair<std::string, int64_t>> layers{
      {"Weights", lasting["weights"]},
      {"Gradients", lasting["gradients"]},
      {"Optimizer", lasting["optimizer_state"]},
      {"Snapshot and tokens", lasting["checkpoint_snapshot"] + lasting["tokens"]}};
  for (const auto& layer : layers)
    add(layer.first, "area", chart.series.size(),
        [&](const plan::ArenaUsage&) { return layer.second; });
  add("Activations", "area", 4, std::mem_fn(&plan::ArenaUsage::activation_bytes));
  add("Workspace", "area", 5, std::mem_fn(&plan::ArenaUsage::workspace_bytes));
  add("Reserved", "dashed", kBlack, [&](const plan::ArenaUsage&) { return plan.run.peak_bytes; });
  for (size_t i = 1; i < plan.arena.size(); ++i) {
    const graph::Segment segment = plan.arena[i].segment;
    if (segment != plan.arena[i - 1].segment && !graph::is_transfer(segment))
      chart.marks.emplace_back(i, graph::name_of(segment));
  }
  return chart;
}

}  // namespace

Section speed_and_ranks(const Study& study) {
  Scale ranks{"Ranks (log scale)", true};
  Chart speed_up{"Speed-up against ranks", {}, {"Speed-up (log scale)", true}};
  Chart efficiency{"Efficiency against ranks", {}, {"Efficiency (%)", false, {0, 100}}};
  const std::set<std::string> followers =
      study.followers({"train.global_batch", "train.micro_batch", "train.steps", "optim.decay"});
  std::map<std::string, bool> follows;
  const auto is_free = [&](const std::string& key) {
    if (!follows.contains(key)) follows[key] = follows_ranks(study, followers, key);
    return follows[key];
  };
  std::map<int, std::set<int>> counts;  // Rank counts, by their baseline's.
  std::vector<RunGroup> groups = study.groups(is_free);
  const size_t curves = groups.size();
  if (curves > kMostDrawnGroups) {
    std::stable_partition(groups.begin(), groups.end(), [&](const RunGroup& group) {
      return std::any_of(group.runs.begin(), group.runs.end(), [&](const RunRecord* run) {
        return study.scaling(*run).value_or(Study::Scaling{run->row.ranks}).base_ranks <
               run->row.ranks;
      });
    });
    groups.resize(kMostDrawnGroups);
  }
  Palette palette(study, is_free);
  for (const RunGroup& group : groups) {
    std::map<int, std::vector<double>> speed_ups, efficiencies;
    for (const RunRecord* run : group.runs) {
      const std::optional<Study::Scaling> scaling = study.scaling(*run);
      if (!scaling) continue;
      speed_ups[run->row.ranks].push_back(scaling->speed_up);
      efficiencies[run->row.ranks].push_back(100 * scaling->efficiency);
      counts[scaling->base_ranks].insert(run->row.ranks);
    }
    for (const auto& [chart, samples] :
         {std::pair(&speed_up, &speed_ups), std::pair(&efficiency, &efficiencies)}) {
      Series& series = chart->series.emplace_back(palette.series(group));
      for (const auto& [count, values] : *samples)
        series.points.push_back({static_cast<double>(count), estimate_mean(values).mean});
    }
  }
  for (const auto& [base, all] : counts) {
    if (all.size() < 2) continue;
    Series ideal{"Ideal", kGrey, "dashed"}, whole = ideal;
    for (const double count : all) {
      ideal.points.push_back({count, count / base});
      whole.points.push_back({count, 100});
      ranks.ticks.push_back(count);
    }
    speed_up.series.push_back(ideal);
    efficiency.series.push_back(whole);
  }
  const std::string title = "Scaling over ranks";
  if (ranks.ticks.empty())
    return {.title = title, .needs = "One model on two numbers of ranks or more."};
  speed_up.x = efficiency.x = ranks;
  Section section{
      title,
      {"Tokens a second in the median step, against the most similar run of the same model on the "
       "fewest ranks. Seeds are averaged."},
      {},
      {speed_up, efficiency}};
  note_undrawn(section, curves);
  return section;
}

Section time_in_a_step(const Study& study) {
  std::vector<std::string> metrics(telemetry::TimeSpent::kNames.begin(),
                                   telemetry::TimeSpent::kNames.end());
  metrics.emplace_back("comm_wait_seconds");
  Chart chart{"Where a step's time goes", {"Share of the step (%)", false, {0, 100}}};
  for (const char* kind :
       {"Matmuls", "Attention", "mHC", "Head and loss", "Update", "Waiting for ranks"})
    chart.series.push_back({kind, chart.series.size(), "bar"});
  chart.series.push_back({"Other", kGrey, "bar"});
  for (const RunGroup& group : study.drawn()) {
    const RunRecord& run = *group.runs.front();
    const std::optional<double> step = run.median("step_seconds");
    if (!step) continue;
    std::vector<double> parts;
    double sum = 0;
    for (const std::string& metric : metrics)
      sum += parts.emplace_back(run.median(metric).value_or(0));
    parts.push_back(std::max(0.0, *step - sum));
    for (size_t i = 0; i < parts.size(); ++i) {
      chart.series[i].points.push_back(
          {100 * parts[i] / std::max(*step, sum), static_cast<double>(chart.y.rows.size())});
    }
    chart.y.rows.push_back(fmt::format("{}: {:.1f} ms", group.name, 1e3 * *step));
  }
  return {"Time in a step",
          {"Medians over the steps on rank 0, for the first seed. Other is the activation, norms, "
           "sums, the embedding, and loading the batch."},
          {},
          {chart},
          {},
          "A run that has taken two steps."};
}

Section memory_in_a_step(const Study& study) {
  Section section{
      "Memory in a step",
      {"What the planner has in use at each operation, on the rank that needs the most. "
       "That rank reserves the dashed line's amount before its first step."}};
  section.needs = "A run that has taken a step.";
  for (const RunGroup& group : study.drawn())
    section.charts.push_back(memory_chart(group.name, study.plan(*group.runs.front())));
  return section;
}

}  // namespace braid::report
