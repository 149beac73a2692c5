#pragma once

#include "braid/comm/collectives/collectives.h"
#include "braid/comm/collectives/hierarchy.h"

namespace braid::comm {

/// The collectives along a Hierarchy, for any memory. The communicator, NCCL and the plan each say
/// how bytes move, so all three send the same messages and add in the same order.
///
/// A `part` lies in its own place in `whole`, or apart from it.
class TreeCollectives {
 public:
  /// The most scratch memory that a call should take on the host.
  static constexpr int64_t kHostScratchBytes = int64_t{32} << 20;

  /// Calls go in slices that need `scratch_bytes` at most, if one element of each part does.
  TreeCollectives(const Hierarchy& hierarchy, DType dtype, int64_t scratch_bytes)
      : hierarchy_(hierarchy), dtype_(dtype), scratch_bytes_(scratch_bytes) {}
  virtual ~TreeCollectives() = default;

  void all_gather_v(Address part, Address whole, Parts parts);
  void reduce_scatter_v(Address whole, Address part, Parts parts);
  void all_reduce(Address input, Address output, int64_t count);

 protected:
  /// Rows of equal length, `stride` elements apart.
  struct Terms {
    Address address;
    int64_t rows, stride, count;
  };

  DType dtype() const { return dtype_; }

 private:
  virtual Address scratch(int64_t bytes) = 0;
  virtual void copy(Address from, Address to, int64_t bytes) = 0;
  /// Messages between two ranks match in order. None is empty.
  virtual void exchange(std::span<const Message> messages) = 0;
  /// Adds up the rows in order.
  virtual void sum(const Terms& terms, Address result) = 0;

  class Slice;
  enum class Adds : bool { No, Yes };
  void for_slices(Address whole, Parts parts, Adds adds,
                  const std::function<void(const Slice&)>& visit);
  void move(Address from, Address to, int64_t count);
  Address at(Address base, int64_t element) const { return base + element * size_of(dtype_); }
  int64_t padded(int64_t count) const;

  const Hierarchy& hierarchy_;
  DType dtype_;
  int64_t scratch_bytes_;
};

}  // namespace braid::comm
