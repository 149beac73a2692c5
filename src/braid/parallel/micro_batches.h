#pragma once

#include <vector>

#include "braid/base/range.h"

namespace braid::parallel {

/// A rank's place among the data-parallel ranks.
struct DataRank {
  int rank = 0;
  int ranks = 1;
};

/// Cuts `sequences` into micro-batches of at most `limit` and deals them out; returns this rank's.
/// Every rank gets as many, some of which may be empty, and their totals differ by at most one.
/// Rank 0's first is the largest of all.
std::vector<Range> deal_micro_batches(int64_t sequences, int64_t limit, DataRank place);

}  // namespace braid::parallel
