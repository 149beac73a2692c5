#pragma once

#include "braid/bindings/hccl/core/handles.h"
#include "braid/bindings/hccl/core/spans.h"

namespace braid::hccl {

/// ACL's reserved addresses and physical blocks, as the host's mappings and files in memory.
class VirtualMemory {
 public:
  static constexpr size_t kGranularity = size_t{2} << 20;

  struct Block {
    explicit Block(size_t size);
    ~Block();
    Block(const Block&) = delete;
    Block& operator=(const Block&) = delete;

    size_t bytes;
    int descriptor;
  };

  void* reserve(size_t bytes);
  void release(void* start);
  void map(void* start, size_t bytes, void* block);
  void unmap(void* start);

  Handles<Block> blocks{"the physical memory"};

 private:
  std::mutex mutex_;
  Spans reserved_{"reservation"}, mapped_{"mapping"};
};

/// The host's available and total memory, in bytes.
std::pair<size_t, size_t> host_memory();

}  // namespace braid::hccl
