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
                format_bytes(used_bytes_), largest_holders());
  }
  blocks_.push_back({std::move(name), bytes, *address});
  ++allocation_count_;
  used_bytes_ += bytes;
  peak_bytes_ = std::max(peak_bytes_, used_bytes_);
  return *address;
}

void Pool::free(Address address) {
  const auto block = std::find_if(blocks_.begin(), blocks_.end(),
                                  [&](const Block& some) { return some.address == address; });
  if (block == blocks_.end()) throw InputError("the address is not that of an allocated block");
  device_.free(address, block->bytes);
  used_bytes_ -= block->bytes;
  blocks_.erase(block);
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
