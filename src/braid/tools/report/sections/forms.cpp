#include <fmt/ranges.h>

#include "braid/base/text.h"
#include "braid/tools/report/sections/sections.h"

namespace braid::report {
namespace {

/// The residual form, with its swept options, such as an ablation.
std::string label_of_form(const RunRecord& run) {
  run::Row row{.point = form_of(run)};
  for (const run::Values* values : {&run.row.cells, &run.row.listed}) {
    for (const auto& [key, value] : *values) {
      if (key == "model.streams" || (key.starts_with("mhc.") && !is_ablation(key)))
        row.listed.emplace(key, value);
    }
  }
  return row.name();
}

std::string verdict(const BySeed& differences, const std::string& form, const std::string& base) {
  if (differences.size() < kEnoughSeeds) return std::string(too_few(differences.size()));
  const Estimate mean = estimate_mean(differences);
  if (mean.low() <= 0 && mean.high() >= 0)
    return "The interval includes zero, so neither is shown to be better.";
  return fmt::format("{} is better, since the interval excludes zero.",
                     mean.mean < 0 ? form : base);
}

std::string basis_of(const Comparison& comparison) {
  if (!comparison.has_equal_flops) return "tokens";
  return comparison.has_equal_tokens ? "tokens and FLOPs" : "FLOPs";
}

void add_to_chart(const Comparison& comparison, Chart& chart) {
  const Estimate mean = estimate_mean(comparison.differences);
  const auto row = static_cast<double>(chart.y.rows.size());
  for (const auto& [seed, difference] : comparison.differences)
    chart.series.push_back({"One seed", 0, "ring", {{difference, row}}, "Seed " + seed});
  if (comparison.differences.size() >= kEnoughSeeds)
    chart.series.push_back(
        {"95% interval", kBlack, "fit", {{mean.low(), row}, {mean.high(), row}}});
  chart.series.push_back({"Mean", 1, "dots", {{mean.mean, row}}});
  chart.y.rows.push_back(comparison.group->name);
}

/// A table of all the comparisons, and a chart each for equal tokens and for equal FLOPs.
void show(const std::vector<Comparison>& all, const std::string& base, Section& section) {
  section.table = {
      {"Runs", "Seeds", "Difference", "95% interval", "At equal", "Against", "Verdict"}};
  for (const char* basis : {"tokens", "FLOPs"}) {
    section.charts.push_back({.title = fmt::format("Difference from {} at equal {}", base, basis),
                              .x = {"Difference in final loss (nats)", false, {0}},
                              .marks = {{0, ""}}});
  }
  for (const Comparison& one : all) {
    const RunGroup& group = *one.group;
    std::vector<std::string>& cells = section.table.emplace_back(
        std::vector<std::string>{group.name, std::to_string(one.differences.size()), "", "",
                                 basis_of(one), one.against, one.caveats});
    if (one.differences.empty()) continue;
    const Estimate mean = estimate_mean(one.differences);
    cells[2] = fmt::format("{:+.3g}", mean.mean);
    if (mean.half_width) cells[3] = fmt::format("{:+.3g} to {:+.3g}", mean.low(), mean.high());
    cells[6] = fmt::format("{}{}{}", verdict(one.differences, form_of(group.first()), base),
                           validation_caveat(group), one.caveats);
    if (section.table.size() - 1 > kMostDrawnGroups) continue;
    if (one.has_equal_tokens) add_to_chart(one, section.charts[0]);
    if (one.has_equal_flops) add_to_chart(one, section.charts[1]);
  }
  note_undrawn(section, all.size());
}

/// A form's difference from the base in each seed, as the mean over its settings.
struct Standing {
  std::string form;
  BySeed differences;
  std::string remarks;
};

/// Only the settings with the most seeds count, so that one that is unstable hides no other.
Standing standing_of(const std::string& form, const std::vector<const Comparison*>& all) {
  const auto seeds_of = [](const Comparison* one) { return one->differences.size(); };
  const Comparison& fullest = *std::ranges::max(all, {}, seeds_of);
  Standing standing{form, differences(fullest.differences, fullest.differences)};
  size_t settings = 0;
  int64_t diverged = 0;
  for (const Comparison* one : all) {
    diverged += std::ranges::count_if(
        one->group->runs, [](const RunRecord* run) { return run->status.has_diverged; });
    if (differences(one->differences, fullest.differences).size() < seeds_of(&fullest)) continue;
    ++settings;
    for (auto& [seed, mean] : standing.differences)
      mean += (one->differences.at(seed) - mean) / static_cast<double>(settings);
  }
  standing.remarks = validation_caveat(*fullest.group);
  if (all.size() == 1) return {form, standing.differences, standing.remarks + fullest.caveats};
  standing.remarks += fmt::format(
      " That is the mean of {}its {} settings.",
      std::cmp_less(settings, all.size()) ? fmt::format("{} of ", settings) : "", all.size());
  if (diverged > 0)
    standing.remarks += fmt::format(" It leaves out {} that DIVERGED.", counted(diverged, "run"));
  return standing;
}

/// `differences` are the losses of `a` less those of `b`.
std::string contest(const std::string& a, const std::string& b, const BySeed& differences) {
  if (differences.empty()) return fmt::format("{} and {} have finished no seed in common.", a, b);
  const Estimate mean = estimate_mean(differences);
  const std::string seeds = counted(std::ssize(differences), "seed");
  const std::string figures =
      fmt::format("Its final loss differs by {}, over {}.", with_interval(mean), seeds);
  if (differences.size() < kEnoughSeeds)
    return fmt::format("{} is undecided against {}. {} {}", a, b, figures,
                       too_few(differences.size()));
  return fmt::format("{} {} {}. {}", a,
                     mean.high() < 0  ? "beats"
                     : mean.low() > 0 ? "loses to"
                                      : "is not shown to differ from",
                     b, figures);
}

void add_findings(const std::vector<const Comparison*>& all, const std::string& base,
                  const char* basis, Section& section) {
  std::map<std::string, std::vector<const Comparison*>> by_form;
  for (const Comparison* one : all) by_form[label_of_form(one->group->first())].push_back(one);
  std::vector<Standing> order{{base}};
  for (const auto& [form, some] : by_form) {
    order.push_back(standing_of(form, some));
    for (const auto& entry : order.back().differences) order.front().differences[entry.first] = 0;
  }
  std::ranges::stable_sort(order, {}, [](const Standing& one) {
    return one.differences.empty() ? INFINITY : estimate_mean(one.differences).mean;
  });
  if (order.size() > 2 && !order[1].differences.empty()) {
    std::vector<std::string> forms(order.size());
    std::ranges::transform(order, forms.begin(), &Standing::form);
    const bool leads_base = forms[0] == base || forms[1] == base;
    section.findings.push_back(fmt::format(
        "At equal {}, the order from the lowest loss is: {}.{}", basis, fmt::join(forms, "; "),
        leads_base ? ""
                   : " " + contest(forms[0], forms[1],
                                   differences(order[0].differences, order[1].differences))));
  }
  for (const Standing& one : order) {
    if (one.form == base) continue;
    section.findings.push_back(fmt::format("At equal {}, {}{}", basis,
                                           contest(one.form, base, one.differences), one.remarks));
  }
}

bool has_several_rates(const std::vector<Tuned>& tuned) {
  return std::ranges::any_of(tuned, [](const Tuned& one) { return one.rates.size() > 1; });
}

}  // namespace

Section residual_forms(const Study& study, const std::vector<Tuned>& tuned) {
  Section section{.title = "Residual forms",
                  .needs =
                      "Runs of two forms with the same seed and settings. Their rates may "
                      "differ, and their lengths must be equal in tokens or in FLOPs."};
  const std::vector<Comparison> all = compare_forms(study, addresses_of(tuned), true);
  if (all.empty()) return section;
  const std::string& base = form_of(*study.base());
  section.notes = {
      fmt::format("Each run's final validation loss, less that of the {0} run with the same seed. "
                  "Below zero is better than {0}. The interval is Student's, for one comparison; "
                  "among many, some will exclude zero by chance.",
                  base)};
  if (has_several_rates(tuned))
    section.notes.emplace_back(
        "Where several learning rates were tried, a form is compared at its best.");
  show(all, base, section);
  for (const auto& [basis, applies] : {std::pair("tokens", &Comparison::has_equal_tokens),
                                       std::pair("FLOPs", &Comparison::has_equal_flops)}) {
    std::vector<const Comparison*> some;
    for (const Comparison& one : all) {
      if (one.*applies) some.push_back(&one);
    }
    add_findings(some, base, basis, section);
    if (!some.empty()) continue;
    section.findings.push_back(
        fmt::format("No runs compare at equal {}; train.{} would give them that length.", basis,
                    lowercase(basis)));
  }
  if (has_several_rates(tuned)) section.findings.push_back(section.notes.back());
  return section;
}

Section forms_at_each_rate(const Study& study, const std::vector<Tuned>& tuned) {
  Section section{.title = "Residual forms at each rate",
                  .notes = {"The same comparison, between runs with the same learning rate."},
                  .needs = "Runs of two forms, each at several values of optim.lr."};
  if (!has_several_rates(tuned)) return section;
  const std::vector<RunGroup> groups = study.groups(is_seed);
  show(compare_forms(study, addresses_of(groups), false), form_of(*study.base()), section);
  section.charts.clear();
  return section;
}

}  // namespace braid::report
