#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "braid/device/device.h"

namespace braid::memory {

/// Owns a rank's device memory until it is destroyed. Every block has a name, so running out of
/// memory says who asked and who holds the rest.
class Pool {
 public:
  explicit Pool(Device& device) : device_(device) {}
  ~Pool();
  Pool(const Pool&) = delete;
  Pool& operator=(const Pool&) = delete;

  Address allocate(std::string name, int64_t bytes);

  int64_t allocation_count() const { return static_cast<int64_t>(blocks_.size()); }
  int64_t peak_bytes() const;

 private:
  struct Block {
    std::string name;
    int64_t bytes;
    Address address;
  };

  std::string largest_holders() const;

  Device& device_;
  std::vector<Block> blocks_;
};

}  // namespace braid::memory
