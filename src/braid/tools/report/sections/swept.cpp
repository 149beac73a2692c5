#include <fmt/ranges.h>

#include <charconv>

#include "braid/config/options.h"
#include "braid/tools/report/sections/sections.h"

namespace braid::report {
namespace {

std::optional<double> number_of(const RunRecord& run, const std::string& key) {
  const auto found = run.settings.find(key);
  if (found == run.settings.end()) return std::nullopt;
  const std::string& text = found->second;
  double number = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  return error == std::errc() && end == text.data() + text.size() ? std::optional(number)
                                                                  : std::nullopt;
}

/// The seeds that every value has, so that a seed's luck does not bend the line; or else all.
void keep_common_seeds(std::map<double, BySeed>& losses) {
  BySeed common = losses.begin()->second;
  for (const auto& entry : losses) common = differences(common, entry.second);
  if (common.empty()) return;
  for (auto& [value, by_seed] : losses)
    std::erase_if(by_seed, [&](const auto& entry) { return !common.contains(entry.first); });
}

Chart chart_of_key(const Study& study, const std::string& key,
                   const std::set<std::string>& followers) {
  const auto is_within = [&](const std::string& other) {
    return other == key || is_seed(other) || followers.contains(other);
  };
  Palette palette(study, is_within);
  Chart chart{"Final loss against " + key, {key}, {"Final loss (nats)"}};
  std::set<double> values;
  std::vector<Series> crosses;
  double highest = NAN;
  for (const RunGroup& group : study.groups(is_within)) {
    std::map<double, BySeed> losses;
    std::set<double> tried, diverged;
    for (const RunRecord* run : group.runs) {
      const std::optional<double> value = number_of(*run, key), loss = run->final_loss();
      if (!value) continue;
      tried.insert(*value);
      if (loss) losses[*value][run->settings.at("train.seed")] = *loss;
      if (run->status.has_diverged) diverged.insert(*value);
    }
    if (tried.size() < 2 || losses.empty() || chart.series.size() == kMostDrawnGroups) continue;
    keep_common_seeds(losses);
    Series& line = chart.series.emplace_back(palette.series(group));
    for (const auto& [value, by_seed] : losses) {
      const auto [least, most] =
          std::ranges::minmax_element(by_seed, {}, &BySeed::value_type::second);
      line.points.push_back({value, estimate_mean(by_seed).mean});
      if (by_seed.size() > 1) line.band.push_back({value, least->second, most->second});
      highest = std::fmax(highest, most->second);
    }
    Series& cross = crosses.emplace_back(palette.series(group, "cross"));
    cross.detail += ": diverged";
    for (const double value : diverged) cross.points.push_back({value, 0});
    values.merge(tried);
  }
  for (Series& cross : crosses) {
    for (auto& point : cross.points) point[1] = highest;
    chart.series.push_back(cross);
  }
  chart.x.is_log =
      !values.empty() && *values.begin() > 0 && *values.rbegin() >= 4 * *values.begin();
  if (chart.x.is_log) chart.x.label += " (log scale)";
  if (values.size() <= 8) chart.x.ticks.assign(values.begin(), values.end());
  return chart;
}

}  // namespace

Section swept_numbers(const Study& study, const std::vector<Tuned>& tuned) {
  Section section{
      .title = "Final loss against the settings",
      .notes = {"A line is the mean over the seeds that all its points have, and its band reaches "
                "from the least to the greatest. A cross at the top is a value at which a run "
                "diverged. A chart has at most 100 lines."},
      .table = {{"Runs at their best rate", "Seeds", "Final loss", "Rates tried", "Remark"}},
      .needs = "Finished runs that differ in one number, such as optim.lr."};
  int64_t doubtful = 0;
  for (const Tuned& one : tuned) {
    const BySeed losses = final_losses(one);
    if (one.rates.size() < 2 || losses.empty()) continue;
    section.table.push_back({one.name, std::to_string(losses.size()),
                             fmt::format("{:.4f}", estimate_mean(losses).mean),
                             fmt::format("{}", fmt::join(one.rates, ", ")), one.caveat});
    doubtful += one.caveat.empty() ? 0 : 1;
  }
  if (doubtful > 0) {
    section.findings.push_back(fmt::format(
        "For {} of {} settings, a better learning rate may exist; see the remarks under "
        "'{}'.",
        doubtful, section.table.size() - 1, section.title));
  }
  if (section.table.size() == 1) section.table.clear();

  std::set<std::string> keys;
  for (const RunRecord& run : study.records()) {
    for (const auto& entry : run.row.listed) {
      if (number_of(run, entry.first)) keys.insert(entry.first);
    }
  }
  const std::set<std::string> followers =
      study.followers({"model.kv_heads", "model.ffn", "moe.ffn", "train.micro_batch", "train.steps",
                       "optim.min_lr", "optim.decay"});
  for (const std::string& key : keys) {
    if (!key.ends_with(".seed") && key != "ranks")
      section.charts.push_back(chart_of_key(study, key, followers));
  }
  return section;
}

}  // namespace braid::report
