#include <fmt/format.h>

#include <cmath>
#include <set>

#include "braid/base/text.h"
#include "braid/tools/report/sections.h"
#include "braid/tools/report/statistics.h"

namespace braid::report {
namespace {

/// A finished run's validation loss if it has one, and else its last step's loss.
std::optional<double> final_loss(const RunRecord& run) {
  if (!run.is_finished()) return std::nullopt;
  return run.last("valid_loss") ? run.last("valid_loss") : run.last("loss");
}

std::string_view caveat_for(const RunGroup& group) {
  const bool is_validated =
      std::any_of(group.runs.begin(), group.runs.end(),
                  [](const RunRecord* run) { return run->last("valid_loss").has_value(); });
  return is_validated ? "" : " For want of validation data, this is the last step's training loss.";
}

/// Runs of the base's residual form that differ only in their seeds.
struct Partners {
  std::string name;
  std::map<std::string, const RunRecord*> by_seed;
};

/// Finds the runs of the base's form that have a run's settings. A key that either form ignores
/// does not count, so there may be several groups.
class PartnerIndex {
 public:
  PartnerIndex(const std::vector<RunGroup>& groups, const RunRecord& base)
      : groups_(groups), base_(base) {}

  const std::vector<Partners>& of(const RunRecord& run) {
    const auto is_apart = [&](const std::string& key) {
      if (key == "model.streams" || key.starts_with("mhc."))
        return ignores(*run.config, key) || ignores(*base_.config, key);
      return is_seed(key) || key == "model.residual";
    };
    const auto [index, is_new] = by_form_.try_emplace(run.settings.at("model.residual"));
    for (size_t i = 0; is_new && i < groups_.size(); ++i) {
      const RunRecord& first = *groups_[i].runs.front();
      if (first.config->model.residual != base_.config->model.residual) continue;
      index->second[settings_without(first, is_apart)][circumstances_of(first, is_apart)].push_back(
          partners_in(groups_[i]));
    }
    ByCircumstances& found = index->second[settings_without(run, is_apart)];
    const std::string own = circumstances_of(run, is_apart);
    return found.empty() || found.contains(own) ? found[own] : found.begin()->second;
  }

 private:
  using ByCircumstances = std::map<std::string, std::vector<Partners>>;

  static Partners partners_in(const RunGroup& group) {
    Partners partners{group.name};
    for (const RunRecord* run : group.runs) {
      const RunRecord*& chosen = partners.by_seed[run->settings.at("train.seed")];
      if (chosen == nullptr || (run->is_finished() && !chosen->is_finished())) chosen = run;
    }
    return partners;
  }

  const std::vector<RunGroup>& groups_;
  const RunRecord& base_;
  std::map<std::string, std::map<std::string, ByCircumstances>> by_form_;  // And by settings.
};

std::string verdict(const Estimate& difference, const std::string& form, const std::string& base) {
  if (!difference.half_width) return "One seed cannot tell a difference from noise.";
  if (std::abs(difference.mean) <= *difference.half_width)
    return "This is noise: the interval includes zero.";
  return fmt::format("{} has the lower loss, by more than noise.",
                     difference.mean < 0 ? form : base);
}

/// A group's runs beside their partners, by seed.
struct SeedPairs {
  SeedPairs(const RunGroup& group, const Partners& partners) {
    for (const RunRecord* run : group.runs) {
      const std::string& seed = run->settings.at("train.seed");
      if (!partners.by_seed.contains(seed)) continue;
      const RunRecord* other = partners.by_seed.at(seed);
      seeds.insert(seed);
      for (const RunRecord* one : {run, other}) {
        if (one->status.has_diverged) diverged[one->settings.at("model.residual")].insert(seed);
      }
      if (final_loss(*run) && final_loss(*other))
        differences.emplace(seed, final_loss(*run).value_or(0) - final_loss(*other).value_or(0));
    }
  }

  std::string left_out() const {
    if (differences.size() == seeds.size()) return "";
    std::string text =
        fmt::format(" Left out, since a run has not finished: {} of {}.",
                    seeds.size() - differences.size(), counted(std::ssize(seeds), "seed"));
    for (const auto& [form, some] : diverged)
      text +=
          fmt::format(" {} DIVERGED in {}, which the difference does not show.", form, some.size());
    return text;
  }

  std::set<std::string> seeds;
  std::map<std::string, double> differences;
  std::map<std::string, std::set<std::string>> diverged;  ///< Seeds, by residual form.
};

bool is_shape(const std::string& key) {
  return key == "model.layers" || key == "model.hidden" || key == "model.ffn";
}

/// The keys that change with the model's shape and never apart from it, such as a budget of tokens.
std::set<std::string> keys_of_size(const Study& study) {
  std::set<std::string> keys, apart;
  std::map<std::string, std::map<std::string_view, std::string_view>> by_shape;
  bool all_have_budgets = true;
  for (const RunRecord& record : study.records()) {
    if (!record.has_steps()) continue;
    all_have_budgets = all_have_budgets && record.config->train.tokens > 0;
    auto& values = by_shape[settings_without(record, std::not_fn(is_shape))];
    for (const auto& [key, value] : record.settings) {
      keys.insert(key);
      if (values.emplace(key, value).first->second != value) apart.insert(key);
    }
  }
  for (const std::string& key : apart) keys.erase(key);
  keys.insert({"train.seed", "moe.ffn"});
  keys.merge(study.followers({"train.micro_batch", "optim.min_lr", "optim.decay"}));
  if (keys.contains("train.tokens") && all_have_budgets) keys.insert("train.steps");
  std::erase_if(keys, [](const std::string& key) {
    return key == "model.residual" || key == "model.vocab" || key.starts_with("data.") ||
           key.starts_with("source.");
  });
  return keys;
}

/// Adds a row to the table, and while there is room, to the chart.
void add_comparison(const std::string& name, const RunGroup& group, const SeedPairs& pairs,
                    const std::string& base, Section& section) {
  if (pairs.differences.empty())
    return section.table.push_back({name, "0", "", "", pairs.left_out()});
  std::vector<double> differences;
  differences.reserve(pairs.differences.size());
  for (const auto& entry : pairs.differences) differences.push_back(entry.second);
  const Estimate mean = estimate_mean(differences);
  const double low = mean.mean - mean.half_width.value_or(NAN);
  const double high = mean.mean + mean.half_width.value_or(NAN);
  const std::string& form = group.runs.front()->settings.at("model.residual");
  section.table.push_back(
      {name, std::to_string(differences.size()), fmt::format("{:+.3g}", mean.mean),
       mean.half_width ? fmt::format("{:+.3g} to {:+.3g}", low, high) : "",
       fmt::format("{}{}{}", verdict(mean, form, base), caveat_for(group), pairs.left_out())});
  if (section.table.size() - 1 > kMostDrawnGroups) return;
  Chart& chart = section.charts.front();
  const auto row = static_cast<double>(chart.y.rows.size());
  for (const auto& [seed, difference] : pairs.differences)
    chart.series.push_back({"One seed", 0, "ring", {{difference, row}}, "Seed " + seed});
  chart.series.push_back({"95% interval", kBlack, "line", {{low, row}, {high, row}}});
  chart.series.push_back({"Mean", 1, "dots", {{mean.mean, row}}});
  chart.y.rows.push_back(name);
}

}  // namespace

Section residual_forms(const Study& study) {
  const RunRecord* base_run = nullptr;
  for (const RunRecord& record : study.records()) {
    if (record.has_steps() &&
        (base_run == nullptr || record.settings.at("model.residual") == "plain"))
      base_run = &record;
  }
  if (base_run == nullptr) return {};
  const std::string& base = base_run->settings.at("model.residual");
  Section section{
      "Residual forms",
      {fmt::format(
          "Each run's final validation loss, less that of the {0} run with the same seed and "
          "settings. Below zero is better than {0}. The interval is Student's, at 95%, for one "
          "comparison; among many, some will exclude zero by chance.",
          base)},
      {{"Runs", "Seeds", "Difference", "95% interval", "Verdict"}}};
  section.charts = {{"Paired difference from " + base, {"Difference in loss (nats)", false, {0}}}};
  section.charts.front().marks = {{0, ""}};
  const std::vector<RunGroup> groups = study.groups(is_seed);
  PartnerIndex index(groups, *base_run);
  for (const RunGroup& group : groups) {
    if (group.runs.front()->settings.at("model.residual") == base) continue;
    const std::vector<Partners>& all = index.of(*group.runs.front());
    for (const Partners& partners : all) {
      const SeedPairs pairs(group, partners);
      const std::string against = all.size() > 1 ? " against " + partners.name : "";
      if (!pairs.seeds.empty()) add_comparison(group.name + against, group, pairs, base, section);
    }
  }
  if (section.table.size() == 1) return {};
  note_undrawn(section, section.table.size() - 1);
  return section;
}

Section loss_curves(const Study& study) {
  Section section{
      "Loss",
      {fmt::format("In nats a token. Runs that differ only in their seeds share a colour. "
                   "A curve has at most {} points, each the mean of the steps since the "
                   "last. Time counts the steps alone, without validating and saving.",
                   kMostPoints)}};
  // Models differ many times over in FLOPs and in time, hence the log scales.
  const std::vector<std::tuple<std::string, std::string, Scale>> axes{
      {"step", "steps", {"Steps", false, {0}}},
      {"tokens", "tokens", {"Tokens", false, {0}}},
      {"flops", "FLOPs", {"FLOPs (log scale)", true}},
      {"seconds", "time", {"Seconds (log scale)", true}}};
  for (const auto& [metric, kind] :
       {std::pair{"valid_loss", "Validation"}, std::pair{"loss", "Training"}}) {
    for (const auto& [x, against, scale] : axes) {
      Chart& chart =
          section.charts.emplace_back(Chart{fmt::format("{} loss against {}", kind, against),
                                            scale,
                                            {fmt::format("{} loss (nats)", kind)}});
      for (size_t i = 0; i < study.drawn().size(); ++i) {
        const RunGroup& group = study.drawn()[i];
        for (const RunRecord* run : group.runs) {
          chart.series.push_back({group.name, i, "line",
                                  curve(run->metrics.at(x), run->metrics.at(metric)), run->name});
        }
      }
    }
  }
  return section;
}

Section loss_and_size(const Study& study) {
  const std::set<std::string> of_size = keys_of_size(study);
  Section section{"Loss and size",
                  {"The final validation loss against N, the parameters outside the embedding and "
                   "the head. Keys that change with the size, such as a budget or a learning rate, "
                   "are part of it. The law is a straight line through the logarithms, with no "
                   "floor, so it holds only near these runs."},
                  {{"Runs", "Sizes", "Fitted law", "R²"}}};
  Chart chart{"Loss against size",
              {"Non-embedding parameters (log scale)", true},
              {"Loss (nats, log scale)", true}};
  if (study.has_experts()) {
    section.notes.emplace_back(
        "Of a mixture of experts, N counts the active parameters: those that one token uses.");
    chart.x.label = "Active non-embedding parameters (log scale)";
  }
  for (const RunGroup& group :
       study.groups([&](const std::string& key) { return of_size.contains(key); })) {
    const size_t colour = section.table.size() - 1;
    Points points;
    std::set<double> sizes;
    std::vector<Series> dots;
    for (const RunRecord* run : group.runs) {
      const std::optional<double> loss = final_loss(*run);
      if (!loss) continue;
      points.push_back({static_cast<double>(study.size(*run).active_non_embedding()), *loss});
      sizes.insert(points.back()[0]);
      dots.push_back({group.name, colour, "dots", {points.back()}, run->name});
    }
    const std::optional<PowerLaw> law = fit_power_law(points);
    if (!law) continue;
    section.table.push_back({group.name, std::to_string(sizes.size()),
                             fmt::format("L = {:.4g} × N^{:.4f}", law->scale, law->exponent),
                             sizes.size() > 2 ? fmt::format("{:.3f}", law->r_squared)
                                              : "Any two sizes fit a law; add a third.",
                             std::string(caveat_for(group))});
    if (colour >= kMostDrawnGroups) continue;
    chart.series.insert(chart.series.end(), dots.begin(), dots.end());
    Series& line = chart.series.emplace_back(
        Series{group.name, colour, "dashed", {}, group.name + ", fitted"});
    for (const double size : sizes)
      line.points.push_back({size, law->scale * std::pow(size, law->exponent)});
  }
  if (chart.series.empty()) return {};
  note_undrawn(section, section.table.size() - 1);
  section.charts = {chart};
  return section;
}

}  // namespace braid::report
