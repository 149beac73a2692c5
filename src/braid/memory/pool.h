#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "braid/device/device.h"

namespace braid::memory {

/// Owns a rank's device memory. Every block has a name, so running out of
/// memory says who asked and who holds the rest.
class Pool {
 public:
  explicit Pool(Device& device) : device_(device) {}
  ~Pool();
  Pool(const Pool&) = delete;
  Pool& operator=(const Pool&) = delete;

  Address allocate(std::string name, int64_t bytes);

  void free(Address address);

  int64_t allocation_count() const { return allocation_count_; }
  int64_t peak_bytes() const { return peak_bytes_; }

 private:
  struct Block {
    std::string name;
    int64_t bytes;
    Address address;
  };

  std::string largest_holders() const;

  Device& device_;
  std::vector<Block> blocks_;
  int64_t allocation_count_ = 0;
  int64_t used_bytes_ = 0;
  int64_t peak_bytes_ = 0;
};

}  // namespace braid::memory
