#include "braid/base/text.h"
#include "braid/base/units.h"
#include "braid/tools/report/frontier.h"
#include "braid/tools/report/sections/sections.h"

namespace braid::report {
namespace {

using Budgets = std::map<const RunGroup*, std::vector<Budget>>;  // By family.

/// The seeds that have finished in more than half of the cells.
std::vector<std::string> usual_seeds(const std::vector<const Tuned*>& cells) {
  std::map<std::string, size_t> counts;
  for (const Tuned* cell : cells) {
    for (const auto& entry : final_losses(*cell)) ++counts[entry.first];
  }
  std::vector<std::string> seeds;
  for (const auto& [seed, count] : counts) {
    if (2 * count > cells.size()) seeds.push_back(seed);
  }
  return seeds;
}

/// Leaves out a cell that lacks one of the seeds.
Budgets budgets_of(const Study& study, const std::vector<RunGroup>& families,
                   const std::vector<const Tuned*>& cells, const std::vector<std::string>& seeds) {
  std::map<const RunRecord*, const RunGroup*> family_of;
  for (const RunGroup& family : families) {
    for (const RunRecord* run : family.runs) family_of[run] = &family;
  }
  std::map<const RunGroup*, std::map<double, std::map<double, std::vector<double>>>> grids;
  for (const Tuned* cell : cells) {
    const BySeed by_seed = final_losses(*cell);
    std::vector<double> losses;
    for (const std::string& seed : seeds) {
      if (by_seed.contains(seed) && by_seed.at(seed) > 0) losses.push_back(by_seed.at(seed));
    }
    const RunRecord& run = cell->first();
    const auto size = static_cast<double>(study.size(run).active_non_embedding());
    if (losses.size() == seeds.size())
      grids[family_of.at(&run)][run.config->train.flops][size] = losses;
  }
  Budgets all;
  for (const auto& [family, grid] : grids) {
    for (const auto& [flops, by_size] : grid) {
      Budget& budget = all[family].emplace_back(Budget{flops});
      for (const auto& [size, losses] : by_size) {
        budget.sizes.push_back(size);
        budget.losses.push_back(losses);
      }
    }
  }
  return all;
}

/// Such as "12.3k (10.1k to 14.9k)", for an estimate of a logarithm.
template <class Format>
std::string antilog_text(const Estimate& estimate, const Format& format) {
  std::string mean = format(std::exp(estimate.mean));
  if (!estimate.half_width) return mean;
  return fmt::format("{} (95% interval {} to {})", mean, format(std::exp(estimate.low())),
                     format(std::exp(estimate.high())));
}

std::string why_no_minimum(const Budget& budget) {
  if (budget.sizes.size() < 3) return "A minimum needs three sizes.";
  const bool rises =
      estimate_mean(budget.losses.back()).mean > estimate_mean(budget.losses.front()).mean;
  return rises ? "No minimum: LARGER IS WORSE, so add smaller sizes."
               : "No minimum: add larger sizes.";
}

enum IsoFlopChart : uint8_t { kCurves, kFrontier, kBestSizes };

/// Adds each budget's row and curve, and the minima.
void show_budgets(const RunGroup& family, const std::vector<Budget>& budgets, Palette& palette,
                  Section& section) {
  Series minima = palette.series(family, "ring"), losses = palette.series(family, "dots"),
         sizes = losses;
  minima.detail += ", minimum";
  for (const Budget& budget : budgets) {
    const std::string flops = fmt::format("{:.3g}", budget.flops);
    Series dots = palette.series(family, "dots"), line = palette.series(family, "fit");
    dots.detail += ", " + flops + " FLOPs";
    line.detail = dots.detail + ", fitted";
    for (size_t i = 0; i < budget.sizes.size(); ++i) {
      const auto [least, most] = std::ranges::minmax(budget.losses[i]);
      dots.points.push_back({budget.sizes[i], estimate_mean(budget.losses[i]).mean});
      dots.band.push_back({budget.sizes[i], least, most});
    }
    if (const std::optional<Minimum> best = find_minimum(budget)) {
      const double size = std::exp(best->log_size.mean);
      section.table.push_back({family.name, flops, antilog_text(best->log_size, format_count),
                               fmt::format("{:.4f}", best->loss)});
      line.points = best->fit;
      minima.points.push_back({size, best->loss});
      losses.points.push_back({budget.flops, best->loss});
      sizes.points.push_back({budget.flops, size});
      sizes.band.push_back(
          {budget.flops, std::exp(best->log_size.low()), std::exp(best->log_size.high())});
    } else {
      section.table.push_back({family.name, flops, why_no_minimum(budget), ""});
    }
    section.charts[kCurves].series.insert(section.charts[kCurves].series.end(), {line, dots});
    section.charts[kFrontier].x.ticks.push_back(budget.flops);
    section.charts[kBestSizes].x.ticks.push_back(budget.flops);
  }
  section.charts[kCurves].series.push_back(minima);
  section.charts[kFrontier].series.push_back(losses);
  section.charts[kBestSizes].series.push_back(sizes);
}

void show_frontier(const RunGroup& family, const std::vector<Budget>& budgets, Palette& palette,
                   Section& section) {
  const std::optional<Frontier> frontier = fit_frontier(budgets);
  if (!frontier) {
    return section.findings.push_back(fmt::format(
        "{} has no frontier, which needs a minimum at two values of train.flops.", family.name));
  }
  section.findings.push_back(fmt::format(
      "On the frontier of {}, the exponent of the FLOPs is {} for the loss, and {} for the best "
      "size.{}",
      family.name, with_interval(frontier->loss_exponent), with_interval(frontier->size_exponent),
      frontier->loss.exponent < 0 ? "" : " By this fit LARGER IS WORSE, so it is no scaling law."));
  for (const auto& [chart, law] :
       {std::pair(kFrontier, frontier->loss), std::pair(kBestSizes, frontier->size)}) {
    section.charts[chart].series.push_back(
        fitted_line(palette, family, law, budgets.front().flops, budgets.back().flops));
  }
}

std::string saving(const std::string& form, const std::string& base, const Estimate& log_ratio,
                   size_t seeds) {
  std::string verdict(too_few(seeds));
  if (verdict.empty()) {
    verdict = log_ratio.low() > 0    ? form + " saves compute."
              : log_ratio.high() < 0 ? base + " saves compute."
                                     : "The interval includes 1, so no saving is shown.";
  }
  return fmt::format(
      "At the middle of the budgets, with each at its best size, {} needs {} times the FLOPs of {} "
      "for the same loss, over {}. {}",
      base, antilog_text(log_ratio, [](double ratio) { return fmt::format("{:.3g}", ratio); }),
      form, counted(static_cast<int64_t>(seeds), "seed"), verdict);
}

}  // namespace

Section iso_flop(const Study& study, const std::vector<Tuned>& tuned) {
  Section section{
      .title = "Iso-FLOP curves",
      .notes =
          {"Each curve is one budget of FLOPs, spent on models of several sizes. A dot is the "
           "mean over the seeds, and its bar reaches from the least to the greatest. The minimum "
           "is that of a cubic through the logarithms of the five sizes around the lowest "
           "loss. The frontier is a power law through the minima, with no floor, so it holds "
           "only near these budgets. Intervals come from leaving out each seed in turn."},
      .needs = "Finished runs of several sizes with the same train.flops."};
  std::vector<const Tuned*> cells;
  for (const Tuned& one : tuned) {
    if (one.first().config->train.flops > 0) cells.push_back(&one);
  }
  const std::vector<std::string> seeds = usual_seeds(cells);
  if (seeds.empty()) return section;
  const std::set<std::string> of_size = study.keys_of_size();
  const auto is_free = [&](const std::string& key) {
    return of_size.contains(key) || study.is_rate(key) || study.is_length(key);
  };
  const std::vector<RunGroup> families = study.groups(is_free);
  Budgets budgets = budgets_of(study, families, cells, seeds);
  std::erase_if(budgets, [](const auto& entry) {
    return std::ranges::all_of(entry.second,
                               [](const Budget& one) { return one.sizes.size() < 2; });
  });
  if (budgets.empty()) return section;

  const Scale size = size_scale(study);
  const Scale flops{"FLOPs (log scale)", true}, loss{"Final loss (nats, log scale)", true};
  section.charts = {{"Loss against size, at equal FLOPs", size, loss},
                    {"Frontier: the least loss for the FLOPs", flops, loss},
                    {"The best size for the FLOPs", flops, size}};
  section.table = {{"Runs", "FLOPs", "Best size", "Least loss"}};
  for (const Tuned* cell : cells) {
    const BySeed losses = final_losses(*cell);
    if (!std::ranges::all_of(seeds, [&](const std::string& seed) { return losses.contains(seed); }))
      section.notes.push_back(cell->name + " is left out, since not all its seeds have finished.");
  }
  note_undrawn(section, budgets.size());
  Palette palette(study, [&](const std::string& key) { return key == "point" || is_free(key); });
  PartnerIndex partners(addresses_of(families), *study.base(), is_free);
  for (const auto& [family, own] : budgets) {
    if (form_of(family->first()) == form_of(*study.base())) continue;
    for (const RunGroup* base : partners.of(family->first())) {
      if (!budgets.contains(base)) continue;
      const std::optional<Estimate> ratio = log_compute_ratio(budgets.at(base), own);
      section.findings.push_back(
          ratio ? saving(family->name, base->name, *ratio, seeds.size()) +
                      std::string(validation_caveat(*family))
                : fmt::format("The compute that {} saves over {} is not known: that needs a "
                              "minimum for both at two budgets, and a loss that falls.",
                              family->name, base->name));
    }
  }
  size_t shown = 0;
  for (const auto& [family, own] : budgets) {
    if (++shown > kMostDrawnGroups) break;
    show_budgets(*family, own, palette, section);
    show_frontier(*family, own, palette, section);
  }
  return section;
}

}  // namespace braid::report
