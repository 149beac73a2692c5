#include <fmt/ranges.h>

#include <cmath>

#include "braid/tools/report/sections/sections.h"

namespace braid::report {
namespace {

using telemetry::MixingMetrics;

constexpr double kStuckWithin = 0.05;
constexpr double kAlikeAbove = 0.999;
constexpr double kUnstableAbove = 10;

double largest(const std::vector<double>& values) {
  return values.empty() ? NAN : *std::max_element(values.begin(), values.end());
}

double largest_gain(const MixingMetrics& mixing) {
  double gain = NAN;
  for (const auto measure : {MixingMetrics::kProductRowSum, MixingMetrics::kProductColumnSum,
                             MixingMetrics::kBackwardGain})
    gain = std::fmax(gain, largest(mixing.means[measure]));
  return gain;
}

double largest_distance(const MixingMetrics& mixing) {
  return largest(mixing.means[MixingMetrics::kIdentityDistance]);
}

double last_similarity(const MixingMetrics& mixing) {
  const std::vector<double>& all = mixing.means[MixingMetrics::kStreamSimilarity];
  return all.empty() ? NAN : all.back();
}

/// A measure over training. On a long run, each point is the largest since the one before.
Points history(const RunRecord& run, double (*measure)(const MixingMetrics&)) {
  std::vector<double> steps, values;
  for (const auto& [step, mixing] : run.mixing) {
    steps.push_back(step);
    values.push_back(measure(mixing));
  }
  return peaks(steps, values);
}

/// The group's runs that have measured their mixing.
RunGroup measured(RunGroup group) {
  std::erase_if(group.runs, [](const RunRecord* run) { return run->mixing.empty(); });
  return group;
}

std::vector<std::string> summary_of(const RunGroup& group) {
  double gain = NAN, distance = INFINITY, similarity = -1;
  for (const RunRecord* run : group.runs) {
    const MixingMetrics& last = run->mixing.back().second;
    gain = std::fmax(gain, largest_gain(last));
    distance = std::min(distance, largest_distance(last));
    similarity = std::max(similarity, last_similarity(last));
  }
  std::string reading =
      gain > kUnstableAbove ? "Signals grow with depth, which can end in divergence." : "Stable.";
  if (std::isnan(gain)) reading = "The gain is not finite.";
  if (std::ranges::any_of(group.runs,
                          [](const RunRecord* run) { return run->status.has_diverged; }))
    reading = "DIVERGED after this was measured.";
  if (distance < kStuckWithin)
    reading +=
        " The mixing is stuck near the identity; try a lower mhc.init_bias, or a longer run.";
  if (similarity > kAlikeAbove) reading += " The streams are nearly copies of one.";
  return {group.name, fmt::format("{:.4g}", gain), fmt::format("{:.3g}", distance),
          fmt::format("{:.4f}", similarity), reading};
}

/// Such as "mhc 1.02; hc 7e+10": the greatest gain of any validation, for each form.
std::string gains_by_form(const std::vector<const RunGroup*>& groups) {
  std::map<std::string, double> gains;
  for (const RunGroup* group : groups) {
    for (const RunRecord* run : group->runs) {
      for (const auto& entry : run->mixing)
        gains[form_of(*run)] = std::fmax(gains[form_of(*run)], largest_gain(entry.second));
    }
  }
  std::vector<std::string> parts;
  parts.reserve(gains.size());
  for (const auto& [form, gain] : gains)
    parts.push_back(fmt::format("{:.3g} under {}", gain, form));
  return fmt::format("{}", fmt::join(parts, ", "));
}

Chart heat_maps(const RunGroup& group) {
  Chart chart{
      .title = "Mixing matrices of " + group.name, .figure = "matrices", .choice = {group.name}};
  for (const auto& [sublayer, matrix, product] : group.first().mixing.back().second.matrices) {
    chart.matrices.resize(2);
    chart.matrices[0].push_back({fmt::format("H of sublayer {}", sublayer), matrix});
    chart.matrices[1].push_back({fmt::format("Product up to {}", sublayer), product});
  }
  return chart;
}

void add_mixing_charts(const Study& study, Section& section) {
  const Scale gain{"Gain (log scale)", true, {0.9, 1.1}};
  const Scale distance{"Distance from the identity", false, {0}};
  const Scale cosine{"Mean cosine between streams", false, {0.99, 1}};
  Palette palette(study);
  const auto add = [&](const char* figure, const char* title, const Scale& x, const Scale& y,
                       const std::function<Points(const RunRecord&)>& curve_of) {
    Chart chart{.title = title, .x = x, .y = y, .figure = figure, .choice = {title}};
    for (const RunGroup& group : study.drawn()) {
      if (const RunGroup some = measured(group); !some.runs.empty())
        palette.add_mean(chart, some, curve_of);
    }
    section.charts.push_back(std::move(chart));
  };
  const auto by_depth = [&](const char* figure, const char* title, const Scale& y,
                            MixingMetrics::Measure measure) {
    add(figure, title, {"Sublayer"}, y, [&](const RunRecord& run) {
      Points points;
      for (const double mean : run.mixing.back().second.means[measure])
        points.push_back({static_cast<double>(points.size()), mean});
      return points;
    });
  };
  const auto by_step = [&](const char* figure, const char* title, const Scale& y, auto measure) {
    add(figure, title, {"Steps", false, {0}}, y,
        [&](const RunRecord& run) { return history(run, measure); });
  };
  by_depth("forward", "Forward gain: the product up to each sublayer", gain,
           MixingMetrics::kProductRowSum);
  by_depth("forward", "Forward gain of each H alone", gain, MixingMetrics::kRowSum);
  by_depth("backward", "Backward gain: the product after each sublayer", gain,
           MixingMetrics::kBackwardGain);
  by_depth("backward", "Backward gain of the product up to each sublayer", gain,
           MixingMetrics::kProductColumnSum);
  by_depth("backward", "Backward gain of each H alone", gain, MixingMetrics::kColumnSum);
  by_step("gain", "Largest gain of any product, over training", gain, largest_gain);
  by_depth("health", "Distance of each H from the identity", distance,
           MixingMetrics::kIdentityDistance);
  by_step("health", "Largest distance from the identity, over training", distance,
          largest_distance);
  by_depth("health", "Similarity of the streams at each sublayer", cosine,
           MixingMetrics::kStreamSimilarity);
  by_step("health", "Similarity of the last streams, over training", cosine, last_similarity);
  for (const RunGroup& group : study.drawn()) {
    if (const RunGroup some = measured(group); !some.runs.empty())
      section.charts.push_back(heat_maps(some));
  }
}

}  // namespace

Section stream_mixing(const Study& study, const std::vector<Tuned>& tuned) {
  Section section{
      .title = "Mixing of the streams",
      .notes =
          {"H is the matrix that mixes a token's streams at one sublayer. Its forward gain is its "
           "largest absolute row sum, and its backward gain, which scales gradients, its largest "
           "column sum. When training is healthy both stay near 1, also for products of H over "
           "depth. Each figure is a mean over the tokens of the first validation batch.",
           "The table, the charts by sublayer and the matrices are of the last validation. The "
           "table has the worst seed's figures, and the matrices are the first seed's, each with a "
           "scale of its own."},
      .table = {{"Runs", "Gain of the product", "Distance from the identity",
                 "Similarity of the last streams", "Reading"}},
      .needs = "Several residual streams, and validation data."};
  for (const RunGroup& group : study.variants()) {
    if (const RunGroup some = measured(group); !some.runs.empty())
      section.table.push_back(summary_of(some));
  }
  if (section.table.size() == 1) return section;
  add_mixing_charts(study, section);
  const std::string any = gains_by_form(addresses_of(study.variants()));
  const std::string best = gains_by_form(addresses_of(tuned));
  section.findings = {fmt::format(
      "The mixing's largest gain over depth, which is 1 for a plain residual, was {}.{}", any,
      best == any || best.empty() ? "" : " At the best rates it was " + best + ".")};
  return section;
}

}  // namespace braid::report
