#include "braid/tools/report/sections/sections.h"

namespace braid::report {

Section loss_and_size(const Study& study) {
  const std::set<std::string> of_size = study.keys_of_size();
  const auto is_of_size = [&](const std::string& key) { return of_size.contains(key); };
  Section section{
      .title = "Loss and size",
      .notes =
          {"The final validation loss against N, the parameters outside the embedding and the "
           "head. Keys that change with the size, such as a budget or a learning rate, are part "
           "of it. The law is a straight line through the logarithms, with no floor, so it holds "
           "only near these runs."},
      .table = {{"Runs", "Sizes", "Fitted law", "R²", "Remark"}},
      .needs = "Finished runs of two sizes or more, which do not share a train.flops."};
  Chart chart{"Loss against size", size_scale(study), {"Loss (nats, log scale)", true}};
  if (study.has_experts()) {
    section.notes.emplace_back(
        "Of a mixture of experts, N counts the active parameters: those that one token uses.");
  }
  Palette palette(study, [&](const std::string& key) { return key == "point" || is_of_size(key); });
  size_t rising = 0;
  for (const RunGroup& group : study.groups(is_of_size)) {
    Series dots = palette.series(group, "dots");
    std::set<double> sizes, budgets;
    for (const RunRecord* run : group.runs) {
      const std::optional<double> loss = run->final_loss();
      if (!loss) continue;
      dots.points.push_back({static_cast<double>(study.size(*run).active_non_embedding()), *loss});
      sizes.insert(dots.points.back()[0]);
      budgets.insert(run->config->train.flops);
    }
    const std::optional<PowerLaw> law = fit_power_law(dots.points);
    if (!law || (budgets.size() == 1 && *budgets.begin() > 0)) continue;
    const bool rises = law->exponent > 0;
    rising += rises ? 1 : 0;
    section.table.push_back(
        {group.name, std::to_string(sizes.size()),
         fmt::format("L = {:.4g} × N^{:.4f}", law->scale, law->exponent),
         sizes.size() > 2 ? fmt::format("{:.3f}", law->r_squared)
                          : "Any two sizes fit a law; add a third.",
         fmt::format("{}{}", rises ? "LARGER IS WORSE." : "", validation_caveat(group))});
    if (section.table.size() - 1 > kMostDrawnGroups) continue;
    const Series line = fitted_line(palette, group, *law, *sizes.begin(), *sizes.rbegin());
    chart.series.insert(chart.series.end(), {line, dots});
  }
  if (rising > 0) {
    section.findings.push_back(fmt::format(
        "By {} of the {} fits of loss to size, larger is worse. That is no scaling law: "
        "the larger models may need more tokens, or another learning rate.",
        rising, section.table.size() - 1));
  }
  note_undrawn(section, section.table.size() - 1);
  section.charts = {chart};
  return section;
}

}  // namespace braid::report
