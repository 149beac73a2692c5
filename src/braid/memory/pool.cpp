#include "braid/memory/pool.h"

#include <algorithm>

#include "braid/base/error.h"
#include "braid/base/units.h"

namespace braid::memory {

Pool::~Pool() {
  for (const Block& block : blocks_) device_.free(block.address, block.bytes);
}

Address Pool::allocate(std::string name, int64_t bytes) {
  const std::optional<Address> address = device_.allocate(bytes);
  if (!address) {
    throw Error("out of memory: {} needs {}, with {} already in use{}", name, format_bytes(bytes),
                format_bytes(peak_bytes()), largest_holders());
  }
  blocks_.push_back({std::move(name), bytes, *address});
  return *address;
}

int64_t Pool::peak_bytes() const {
  int64_t total = 0;
  for (const Block& block : blocks_) total += block.bytes;
  return total;
}

std::string Pool::largest_holders() const {
  constexpr size_t kShown = 3;
  std::vector<Block> largest(std::min(kShown, blocks_.size()));
  std::partial_sort_copy(blocks_.begin(), blocks_.end(), largest.begin(), largest.end(),
                         [](const Block& a, const Block& b) { return a.bytes > b.bytes; });
  std::string text;
  for (const Block& block : largest) {
    text += fmt::format("; {} holds {}", block.name, format_bytes(block.bytes));
  }
  return text;
}

}  // namespace braid::memory
