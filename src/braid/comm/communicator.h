#pragma once

#include <memory>
#include <span>
#include <vector>

#include "braid/base/dtype.h"
#include "braid/base/range.h"
#include "braid/comm/signature.h"
#include "braid/comm/transport.h"
#include "braid/device/address.h"
#include "braid/device/stream.h"

namespace braid::comm {

/// For each rank, its elements of a buffer. Parts may be empty, leave gaps and come in any order.
using Parts = std::span<const Range>;

/// `total` elements split among `ranks` ranks.
std::vector<Range> split_parts(int64_t total, int ranks);

/// The collectives of one group of ranks. Each returns when this rank's result is complete; to
/// overlap one with computing, enqueue it on `stream()`. One runs at a time.
///
/// Every sum is taken in rank order, ((x0 + x1) + x2) + ..., whichever rank computes it. So the
/// bits of a result depend neither on timing nor on how the buffer is split.
class Communicator {
 public:
  static constexpr int64_t kDefaultStagingBytes = int64_t{4} << 20;

  /// `staging_bytes` bounds the host memory for parts on their way to a sum. It must be the same on
  /// every rank.
  explicit Communicator(std::unique_ptr<Transport> transport,
                        int64_t staging_bytes = kDefaultStagingBytes);

  int rank() const { return transport_->rank(); }
  int size() const { return transport_->size(); }
  Stream& stream() { return stream_; }

  /// Puts each rank's `part` into its place in every rank's `whole`, where it may already lie.
  void all_gather_v(Address part, Address whole, Parts parts, DType dtype);

  /// Sums `whole` over the ranks, and leaves this rank's piece of the sum in `part`, which may be
  /// its place in `whole`.
  void reduce_scatter_v(Address whole, Address part, Parts parts, DType dtype);

  /// Sums `input` over the ranks into `output`, which may be the same memory.
  void all_reduce(Address input, Address output, int64_t count, DType dtype);

 private:
  void open(Collective collective, Parts parts, DType dtype);
  void gather(Address part, Address whole, Parts parts, DType dtype);
  void reduce(Address whole, Address part, Parts parts, DType dtype);

  std::unique_ptr<Transport> transport_;
  int64_t staging_bytes_;
  std::vector<std::byte> staging_;
  Stream stream_;
};

}  // namespace braid::comm
