#pragma once

#include <fmt/format.h>

#include "braid/tools/report/page.h"
#include "braid/tools/report/study.h"

// Each part of a report. A section that the runs give no data for comes out empty.

namespace braid::report {

/// Says so if the section's charts, which have room for kMostDrawnGroups, leave out some `groups`.
inline void note_undrawn(Section& section, size_t groups) {
  if (groups <= kMostDrawnGroups) return;
  section.notes.push_back(
      fmt::format("Only the first {} of {} are drawn.", kMostDrawnGroups, groups));
}

// What the runs have learnt, in learning.cpp.
Section residual_forms(const Study& study);
Section loss_curves(const Study& study);
Section loss_and_size(const Study& study);

// How the streams mix, in mixing.cpp.
Section stream_mixing(const Study& study);

// How evenly the experts are used, in experts.cpp.
Section expert_balance(const Study& study);
Section load_of_each_layer(const Study& study);

// What the runs have cost, in costs.cpp.
Section speed_and_ranks(const Study& study);
Section time_in_a_step(const Study& study);
Section memory_in_a_step(const Study& study);

}  // namespace braid::report
