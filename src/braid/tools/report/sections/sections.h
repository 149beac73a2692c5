#pragma once

#include <fmt/format.h>

#include "braid/tools/report/comparisons.h"
#include "braid/tools/report/palette.h"

// Each part of a report. A section that the runs give no data for has only its title and its needs.

namespace braid::report {

/// Says so if the section's charts, which have room for kMostDrawnGroups, leave out some `groups`.
inline void note_undrawn(Section& section, size_t groups) {
  if (groups <= kMostDrawnGroups) return;
  section.notes.push_back(
      fmt::format("Only the first {} of {} are drawn.", kMostDrawnGroups, groups));
}

/// Such as "-0.0123 (95% interval -0.02 to -0.0046)".
inline std::string with_interval(const Estimate& estimate) {
  if (!estimate.half_width) return fmt::format("{:+.3g}", estimate.mean);
  return fmt::format("{:+.3g} (95% interval {:+.3g} to {:+.3g})", estimate.mean, estimate.low(),
                     estimate.high());
}

inline Scale size_scale(const Study& study) {
  return {study.has_experts() ? "Active non-embedding parameters (log scale)"
                              : "Non-embedding parameters (log scale)",
          true};
}

/// A group's law between two values of x.
inline Series fitted_line(Palette& palette, const RunGroup& group, const PowerLaw& law, double from,
                          double to) {
  Series line = palette.series(group, "fit");
  line.detail += ", fitted";
  for (const double x : {from, to})
    line.points.push_back({x, law.scale * std::pow(x, law.exponent)});
  return line;
}

/// Empty if there are enough.
inline std::string_view too_few(size_t seeds) {
  return seeds >= kEnoughSeeds ? ""
         : seeds == 2          ? "Two seeds are too few to tell."
                               : "One seed is too few to tell.";
}

// What was run, in overview.cpp.
Section what_was_trained(const Study& study);
Section table_of_runs(const Study& study);
/// Such as "5 finished, 1 diverged".
std::string tally(const Study& study);

// Which residual form wins, in forms.cpp.
Section residual_forms(const Study& study, const std::vector<Tuned>& tuned);
Section forms_at_each_rate(const Study& study, const std::vector<Tuned>& tuned);

// How training went, in curves.cpp.
Section loss_curves(const Study& study, const std::vector<Tuned>& tuned);

// How the final loss depends on the settings, in swept.cpp, sizes.cpp and iso_flop.cpp.
Section swept_numbers(const Study& study, const std::vector<Tuned>& tuned);
Section loss_and_size(const Study& study);
Section iso_flop(const Study& study, const std::vector<Tuned>& tuned);

// How the streams mix, in mixing.cpp.
Section stream_mixing(const Study& study, const std::vector<Tuned>& tuned);

// How evenly the experts are used, in experts.cpp.
Section expert_balance(const Study& study);
Section load_of_each_layer(const Study& study);

// What the runs have cost, in costs.cpp.
Section speed_and_ranks(const Study& study);
Section time_in_a_step(const Study& study);
Section memory_in_a_step(const Study& study);

}  // namespace braid::report
