#pragma once

#include "braid/tools/report/page.h"
#include "braid/tools/report/statistics.h"
#include "braid/tools/report/study.h"

namespace braid::report {

/// Gives groups of runs their look. In a sweep, one factor decides the colour: the residual form,
/// if that varies. Another decides the dashes. Outside a sweep, each group has a colour of its own.
class Palette {
 public:
  /// The keys `within` a series, such as that of the x axis, are no factors.
  explicit Palette(const Study& study, const Study::Keys& within = is_seed);

  /// A series without points.
  Series series(const RunGroup& group, const char* style = "line");

  /// Adds the mean of the seeds' curves, in a band from the least to the greatest. On a log axis
  /// the mean is geometric. A run that is shorter than the others gets a line of its own.
  void add_mean(Chart& chart, const RunGroup& group,
                const std::function<Points(const RunRecord&)>& curve_of);

 private:
  struct Factor {
    std::string key;
    std::vector<std::string> values;
  };

  std::vector<Factor> factors_;  // The colour's, the dashes', and the rest.
  std::map<std::string, size_t> colours_by_name_;
};

}  // namespace braid::report
