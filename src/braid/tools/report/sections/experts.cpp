#include <fmt/format.h>

#include <cmath>

#include "braid/base/range.h"
#include "braid/tools/report/sections/sections.h"
#include "braid/tools/report/statistics.h"

namespace braid::report {
namespace {

using telemetry::ExpertLoads;

constexpr double kUnevenAbove = 1.5;
constexpr double kUnusedBelow = 0.1;

const Scale kLoadScale{"Load over the mean", false, {0, 1}};
const Scale kLoadSteps{"Steps", false, {0}};

/// Each layer's loads, as means over the last tenth of the steps.
ExpertLoads final_loads(const RunRecord& run) {
  const auto last = std::span(run.expert_loads).last(ceil_div(std::ssize(run.expert_loads), 10));
  const size_t layers = last.front().second.most.size();
  ExpertLoads means{std::vector<double>(layers), std::vector<double>(layers)};
  for (const auto& [step, loads] : last) {
    for (size_t i = 0; i < layers; ++i) {
      means.most[i] += loads.most[i] / static_cast<double>(last.size());
      means.least[i] += loads.least[i] / static_cast<double>(last.size());
    }
  }
  return means;
}

template <class Measure>
Points load_curve(const RunRecord& run, const Measure& measure) {
  std::vector<double> steps, values;
  for (const auto& [step, loads] : run.expert_loads) {
    steps.push_back(step);
    values.push_back(measure(loads));
  }
  return curve(steps, values);
}

double busiest_load(const ExpertLoads& loads) { return std::ranges::max(loads.most); }
double idlest_load(const ExpertLoads& loads) { return std::ranges::min(loads.least); }

/// The model's number for the layer whose loads have this index.
int64_t layer_of_load(const RunRecord& run, size_t index) {
  return run.config->model.moe.dense_layers + static_cast<int64_t>(index);
}

/// Adds a row for the group, if it has experts.
void add_balance_row(const RunGroup& group, Section& section) {
  double most = NAN, least = NAN;
  for (const RunRecord* run : group.runs) {
    if (run->expert_loads.empty()) continue;
    const ExpertLoads loads = final_loads(*run);
    most = std::fmax(most, busiest_load(loads));
    least = std::fmin(least, idlest_load(loads));
  }
  if (std::isnan(most)) return;
  std::string reading =
      most > kUnevenAbove ? "Uneven; see moe.bias_rate and moe.balance_loss." : "Balanced.";
  if (least < kUnusedBelow) reading += " An expert gets almost no tokens.";
  section.table.push_back(
      {group.name, fmt::format("{:.2f}", most), fmt::format("{:.2f}", least), reading});
}

}  // namespace

Section expert_balance(const Study& study) {
  Section section{"Balance of the experts",
                  {"An expert's load is the tokens that it gets in a step, over the mean of its "
                   "layer's experts, so 1 is even.",
                   "The table and the charts by layer are means over the last tenth of the steps. "
                   "The table has the worst layer of the worst seed."},
                  {{"Runs", "Busiest expert", "Idlest expert", "Reading"}}};
  for (const RunGroup& group : study.variants()) add_balance_row(group, section);
  section.needs = "A mixture of experts.";
  if (section.table.size() == 1) return section;

  Chart most{"Busiest expert of each layer", {"Layer"}, kLoadScale};
  Chart least{"Idlest expert of each layer", {"Layer"}, kLoadScale};
  Chart worst{"Busiest expert of any layer, over training", kLoadSteps, kLoadScale};
  Chart loss{"Balance loss, over training", kLoadSteps, {"Balance loss, unweighted", false, {1}}};
  Palette palette(study);
  for (RunGroup group : study.drawn()) {
    std::erase_if(group.runs, [](const RunRecord* run) { return run->expert_loads.empty(); });
    if (group.runs.empty()) continue;
    const auto by_layer = [](std::vector<double> ExpertLoads::*which) {
      return [which](const RunRecord& run) {
        Points points;
        const ExpertLoads loads = final_loads(run);
        for (const double load : loads.*which)
          points.push_back({static_cast<double>(layer_of_load(run, points.size())), load});
        return points;
      };
    };
    palette.add_mean(most, group, by_layer(&ExpertLoads::most));
    palette.add_mean(least, group, by_layer(&ExpertLoads::least));
    palette.add_mean(worst, group,
                     [](const RunRecord& run) { return load_curve(run, busiest_load); });
    palette.add_mean(loss, group, [](const RunRecord& run) {
      return curve(run.metrics.at("step"), run.metrics.at("balance_loss"));
    });
  }
  section.charts = {most, least, worst, loss};
  return section;
}

Section load_of_each_layer(const Study& study) {
  Section section{"Load of each layer",
                  {"Each layer's busiest expert, as a solid line, and its idlest, dashed, for the "
                   "first seed."}};
  section.needs = "A mixture of experts.";
  for (const RunGroup& group : study.drawn()) {
    const RunRecord& run = *group.runs.front();
    if (run.expert_loads.empty()) continue;
    Chart& chart =
        section.charts.emplace_back(Chart{"Loads of " + group.name, kLoadSteps, kLoadScale});
    chart.figure = "loads";
    chart.choice = {group.name};
    for (size_t i = 0; i < run.expert_loads.front().second.most.size(); ++i) {
      const std::string name = fmt::format("Layer {}", layer_of_load(run, i));
      chart.series.push_back({name, i, "line",
                              load_curve(run, [&](const auto& loads) { return loads.most[i]; }),
                              name + ", busiest"});
      chart.series.push_back({name, i, "dashed",
                              load_curve(run, [&](const auto& loads) { return loads.least[i]; }),
                              name + ", idlest"});
    }
  }
  return section;
}

}  // namespace braid::report
