#pragma once

#include <map>
#include <optional>

#include "braid/bindings/hccl/core/errors.h"

namespace braid::hccl {

/// Pieces of memory that do not overlap. A call that would break that rule is an InputError.
class Spans {
 public:
  /// `kind` is for messages, such as "memory range".
  explicit Spans(const char* kind) : kind_(kind) {}

  void add(void* start, uint64_t bytes) {
    const uintptr_t begin = number(not_null(start, "the address"));
    if (bytes == 0 || begin + bytes < begin)
      throw InputError("a {} cannot have {} bytes", kind_, bytes);
    if (overlaps(start, bytes))
      throw InputError("{} bytes at {} overlap another {}", bytes, start, kind_);
    sizes_[begin] = bytes;
  }

  uint64_t size_at(void* start) const {
    const auto found = sizes_.find(number(not_null(start, "the address")));
    if (found == sizes_.end()) throw InputError("no {} starts at {}", kind_, start);
    return found->second;
  }

  /// Returns the piece's size.
  uint64_t remove(void* start) {
    const uint64_t bytes = size_at(start);
    sizes_.erase(number(start));
    return bytes;
  }

  /// How far the bytes lie into the one piece that holds them all.
  uint64_t offset_of(void* start, uint64_t bytes) const {
    if (auto holder = sizes_.upper_bound(number(start)); holder != sizes_.begin()) {
      const uint64_t offset = number(start) - (--holder)->first;
      if (offset < holder->second && bytes <= holder->second - offset) return offset;
    }
    throw InputError("{} bytes at {} lie in no {}", bytes, start, kind_);
  }

  bool overlaps(void* start, uint64_t bytes) const {
    const auto next = sizes_.lower_bound(number(start) + bytes);
    return next != sizes_.begin() &&
           std::prev(next)->first + std::prev(next)->second > number(start);
  }

  uint64_t total_bytes() const {
    uint64_t total = 0;
    for (const auto& entry : sizes_) total += entry.second;
    return total;
  }

 private:
  static uintptr_t number(void* start) { return reinterpret_cast<uintptr_t>(start); }

  const char* kind_;
  std::map<uintptr_t, uint64_t> sizes_;
};

}  // namespace braid::hccl
