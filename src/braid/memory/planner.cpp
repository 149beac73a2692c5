#include "braid/memory/planner.h"

#include <algorithm>
#include <numeric>

#include "braid/device/address.h"

namespace braid::memory {

Plan plan_offsets(std::span<const Buffer> buffers) {
  std::vector<size_t> order(buffers.size());
  std::iota(order.begin(), order.end(), 0);
  std::stable_sort(order.begin(), order.end(),
                   [&](size_t a, size_t b) { return buffers[a].bytes > buffers[b].bytes; });

  struct Placed {
    Range bytes;
    Range lifetime;
  };
  std::vector<Placed> placed;  // By ascending offset.
  Plan plan{.offsets = std::vector<int64_t>(buffers.size())};
  for (const size_t index : order) {
    const Range lifetime = buffers[index].lifetime;
    Range bytes{0, round_up(buffers[index].bytes, kAlignment)};
    for (const Placed& other : placed) {
      if (other.bytes.begin >= bytes.end) break;
      if (other.bytes.end > bytes.begin && !intersect(other.lifetime, lifetime).empty()) {
        bytes = bytes.shifted(other.bytes.end - bytes.begin);
      }
    }
    const auto lies_below = [&](const Placed& other) { return other.bytes.begin < bytes.begin; };
    placed.insert(std::partition_point(placed.begin(), placed.end(), lies_below),
                  {bytes, lifetime});
    plan.offsets[index] = bytes.begin;
    plan.bytes = std::max(plan.bytes, bytes.end);
  }
  return plan;
}

}  // namespace braid::memory
