#include "braid/tools/report/sections/sections.h"

namespace braid::report {
namespace {

const Scale kStepScale{"Steps", false, {0}};
constexpr std::array kLossKinds{std::pair{"valid_loss", "Validation"},
                                std::pair{"loss", "Training"}};

void add_losses(const Study& study, Palette& palette, Section& section) {
  // Models differ many times over in FLOPs and in time, hence the log scales.
  const std::vector<std::tuple<std::string, std::string, Scale>> axes{
      {"step", "steps", kStepScale},
      {"tokens", "tokens", {"Tokens", false, {0}}},
      {"flops", "FLOPs", {"FLOPs (log scale)", true}},
      {"seconds", "time", {"Seconds (log scale)", true}}};
  for (const auto& [metric, kind] : kLossKinds) {
    for (const auto& [x, against, scale] : axes) {
      Chart chart{.title = fmt::format("{} loss against {}", kind, against),
                  .x = scale,
                  .y = {fmt::format("{} loss (nats)", kind)},
                  .figure = "loss",
                  .choice = {fmt::format("{} loss", kind), "against " + against}};
      const auto curve_of = [&, &x = x, metric = metric](const RunRecord& run) {
        return curve(run.metrics.at(x), run.metrics.at(metric));
      };
      for (const RunGroup& group : study.drawn()) palette.add_mean(chart, group, curve_of);
      section.charts.push_back(std::move(chart));
    }
  }
}

/// Runs of one seed see the same batches, so the difference of their training losses is exact.
void add_gaps(const Study& study, const std::vector<Tuned>& tuned, Palette& palette,
              Section& section) {
  std::vector<Comparison> all = compare_forms(study, addresses_of(tuned), true);
  std::erase_if(all, [](const Comparison& one) { return one.partner == nullptr; });
  // Runs of equal FLOPs differ in length, and so in their schedules.
  std::erase_if(all, [](const Comparison& one) { return !one.has_equal_tokens; });
  if (all.empty()) return;
  all.resize(std::min(all.size(), kMostDrawnGroups));
  for (const auto& [metric, kind] : {kLossKinds[1], kLossKinds[0]}) {
    Chart chart{.title = fmt::format("{} loss less that of {}", kind, form_of(*study.base())),
                .x = kStepScale,
                .y = {"Difference in loss (nats)", false, {0}},
                .figure = "gap",
                .choice = {fmt::format("{} loss", kind)},
                .settles = true};
    for (const Comparison& one : all) {
      const auto partners = runs_by_seed(*one.partner);
      RunGroup paired = *one.group;
      std::erase_if(paired.runs, [&](const RunRecord* run) {
        return !partners.contains(run->settings.at("train.seed"));
      });
      palette.add_mean(chart, paired, [&, metric = metric](const RunRecord& run) {
        const RunRecord& other = *partners.at(run.settings.at("train.seed"));
        const std::vector<double>&steps = run.metrics.at("step"),
              &theirs = other.metrics.at("step");
        std::vector<double> gaps(steps.size(), NAN);
        for (size_t i = 0; i < std::min(steps.size(), theirs.size()) && steps[i] == theirs[i]; ++i)
          gaps[i] = run.metrics.at(metric)[i] - other.metrics.at(metric)[i];
        return curve(steps, gaps);
      });
    }
    section.charts.push_back(std::move(chart));
  }
}

}  // namespace

Section loss_curves(const Study& study, const std::vector<Tuned>& tuned) {
  Section section{
      .title = "Loss",
      .notes = {fmt::format(
          "A line is the mean over the seeds, and its band reaches from the least to the greatest. "
          "It has at most {} points, each the mean of the steps since the last; for the gradient "
          "norm, the greatest. Time counts the steps alone, without validating and saving. The gap "
          "between forms needs runs of equal tokens, and shows each form at its best rate.",
          kMostPoints)},
      .needs = "A run that has taken a step."};
  Palette palette(study);
  add_losses(study, palette, section);
  add_gaps(study, tuned, palette, section);
  Chart norms{"Gradient norm", kStepScale, {"Before clipping (log scale)", true}};
  for (const RunGroup& group : study.drawn()) {
    palette.add_mean(norms, group, [](const RunRecord& run) {
      return peaks(run.metrics.at("step"), run.metrics.at("grad_norm"));
    });
  }
  section.charts.push_back(std::move(norms));
  return section;
}

}  // namespace braid::report
