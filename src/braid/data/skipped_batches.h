#pragma once

#include <algorithm>
#include <vector>

#include "braid/base/range.h"

namespace braid::data {

/// Batches that a run passes over. A batch's number is that of the step which would read it if none
/// were skipped.
class SkippedBatches {
 public:
  explicit SkippedBatches(std::vector<Range> listed) {
    std::ranges::sort(listed, {}, &Range::begin);
    for (const Range range : listed) {
      if (ranges_.empty() || range.begin > ranges_.back().end) ranges_.push_back(range);
      ranges_.back().end = std::max(ranges_.back().end, range.end);
    }
  }

  int64_t batch_of(int64_t step) const {
    for (const Range range : ranges_) step += range.begin <= step ? range.size() : 0;
    return step;
  }

  /// What has been passed over once `step` is done, ascending.
  std::vector<Range> through(int64_t step) const {
    return {ranges_.begin(), std::ranges::upper_bound(ranges_, batch_of(step), {}, &Range::begin)};
  }

 private:
  std::vector<Range> ranges_;
};

}  // namespace braid::data
