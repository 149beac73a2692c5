#include "braid/tools/report/palette.h"

#include <fmt/format.h>

#include <algorithm>

namespace braid::report {
namespace {

constexpr size_t kColours = 8, kPatterns = 5;

/// Empty if the run ignores the key.
std::string value_of(const RunRecord& run, const std::string& key) {
  if (key == "point") return run.row.point;
  if (key == "train.flops") return fmt::format("{:g}", run.config->train.flops);
  for (const run::Values* values : {&run.row.listed, &run.row.cells}) {
    if (values->contains(key) && (!run.settings.contains(key) || config::names_data(key)))
      return values->at(key);
  }
  return run.settings.contains(key) ? run.settings.at(key) : "";
}

std::string label_of(const std::string& key, const std::string& value) {
  return key == "point" ? value : run::Row{.listed = {{key, value}}}.name();
}

/// The keys that may tell a sweep's variants apart, the most telling first.
std::vector<std::string> candidate_factors(const std::vector<RunGroup>& variants) {
  std::vector<std::string> keys{"model.residual"};
  std::set<std::string> listed, others;
  bool have_one_point = true;
  for (const RunGroup& group : variants) {
    for (const RunRecord* run : group.runs) {
      if (!run->is_swept) return {};
      have_one_point = have_one_point && run->row.point == group.first().row.point;
      for (const auto& entry : run->row.listed) listed.insert(entry.first);
      for (const auto& entry : run->row.cells) others.insert(entry.first);
    }
  }
  keys.insert(keys.end(), listed.begin(), listed.end());
  if (have_one_point) keys.insert(keys.begin() + 1, "point");
  keys.insert(keys.end(), others.begin(), others.end());
  keys.emplace_back("ranks");
  return keys;
}

}  // namespace

Palette::Palette(const Study& study, const Study::Keys& within) {
  const std::vector<RunGroup>& variants = study.variants();
  std::vector<std::string> known(variants.size());  // Each variant's values of the factors so far.
  size_t told_apart = 1;
  for (const std::string& key : candidate_factors(variants)) {
    if (is_seed(key) || within(key)) continue;
    Factor factor{key};
    std::set<std::string> seen{""};
    for (size_t i = 0; i < variants.size(); ++i) {
      const std::string value = value_of(variants[i].first(), key);
      known[i] += value + "\n";
      if (seen.insert(value).second) factor.values.push_back(value);
    }
    const size_t now = std::set(known.begin(), known.end()).size();
    if (std::exchange(told_apart, now) == now) continue;
    std::ranges::stable_sort(factor.values, {}, [&](const std::string& value) {
      return key == "point" ? 0 : std::strtod(value.c_str(), nullptr);
    });
    factors_.push_back(std::move(factor));
  }
  if (factors_.size() < 3) return;
  std::stable_partition(factors_.begin() + 1, factors_.end(),
                        [](const Factor& factor) { return factor.values.size() <= kPatterns; });
}

Series Palette::series(const RunGroup& group, const char* style) {
  Series series{.name = group.name, .style = style, .detail = group.name};
  if (factors_.empty()) {
    series.colour = colours_by_name_.emplace(group.name, colours_by_name_.size()).first->second;
    series.dashes = series.colour / kColours;
  }
  for (size_t i = 0; i < factors_.size(); ++i) {
    const auto& [key, values] = factors_[i];
    const std::string value = value_of(group.first(), key);
    if (value.empty()) continue;
    const size_t index = std::ranges::find(values, value) - values.begin();
    series.traits[key] = value;
    if (i == 0) {
      series.name = label_of(key, value);
      series.colour = key == "model.residual" && value == "plain" ? kBlack : index;
    } else if (i == 1) {
      series.dashes_name = label_of(key, value);
      series.dashes = index;
    }
  }
  return series;
}

void Palette::add_mean(Chart& chart, const RunGroup& group,
                       const std::function<Points(const RunRecord&)>& curve_of) {
  const auto steps_of = [](const RunRecord* run) { return run->metrics.at("step").size(); };
  const size_t longest = steps_of(std::ranges::max(group.runs, {}, steps_of));
  std::vector<Points> curves;
  for (const RunRecord* run : group.runs) {
    Points points = curve_of(*run);
    if (steps_of(run) == longest && (curves.empty() || points.size() == curves[0].size())) {
      curves.push_back(std::move(points));
      continue;
    }
    Series& own = chart.series.emplace_back(series(group));
    own.points = std::move(points);
    own.detail = run->name + ", " + run->state();
  }
  Series& mean = chart.series.emplace_back(series(group));
  const auto count = static_cast<double>(curves.size());
  for (size_t i = 0; i < curves[0].size(); ++i) {
    double x = 0, y = 0, least = INFINITY, greatest = -INFINITY;
    for (const Points& points : curves) {
      x += points[i][0];
      y += chart.y.is_log ? std::log(points[i][1]) : points[i][1];
      least = std::min(least, points[i][1]);
      greatest = std::max(greatest, points[i][1]);
    }
    mean.points.push_back({x / count, chart.y.is_log ? std::exp(y / count) : y / count});
    if (curves.size() > 1) mean.band.push_back({x / count, least, greatest});
  }
}

}  // namespace braid::report
