#pragma once

#include <hccl/hccl.h>

#include "braid/bindings/hccl/core/hccl_communicator.h"

namespace braid::hccl {

inline std::shared_ptr<HcclCommunicator> communicator_of(HcclComm comm) {
  return HcclCommunicator::handles().at(comm);
}

/// Reads `count` distinct ranks of a communicator of `size` ranks.
std::vector<int> read_ranks(const uint32_t* ranks, uint32_t count, uint32_t size);

DType dtype_of(HcclDataType type);
comm::Reduction reduction_of(HcclReduceOp op, DType dtype);
int64_t count_of(uint64_t count);

/// A buffer, which may be null only if it is not `used`.
Address buffer(const void* pointer, bool used, const char* name);

/// Checks the arguments of an operation that depend on the caller's place in its communicator.
struct Caller {
  int rank;
  int size;

  int peer(uint32_t given, const char* name) const;
  /// Checks a count per rank: the total over all ranks must be a valid count too.
  int64_t count_for_each(uint64_t count) const;
  std::vector<Range> parts(const void* counts, const void* displacements) const;
  /// Parts that lie end to end, for every `stride`th count.
  std::vector<Range> packed_parts(const uint64_t* counts, int64_t stride) const;
  void check_own_count(comm::Parts parts, uint64_t count, const char* name) const;
  comm::Message message(const HcclSendRecvItem& item) const;
};

bool has_elements(comm::Parts parts);

}  // namespace braid::hccl
