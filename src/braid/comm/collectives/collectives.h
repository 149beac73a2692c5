#pragma once

#include <span>
#include <vector>

#include "braid/base/dtype.h"
#include "braid/base/range.h"
#include "braid/comm/collectives/signature.h"
#include "braid/device/stream.h"

namespace braid::comm {

/// For each rank, its elements of a buffer. Parts may be empty, leave gaps and come in any order.
using Parts = std::span<const Range>;

/// `total` elements split among `ranks` ranks, at multiples of `unit`.
inline std::vector<Range> split_parts(int64_t total, int ranks, int64_t unit = 1) {
  std::vector<Range> parts(ranks);
  for (int rank = 0; rank < ranks; ++rank) parts[rank] = split(total, ranks, rank, unit);
  return parts;
}

inline int64_t longest(Parts parts) {
  int64_t most = 0;
  for (const Range& part : parts) most = std::max(most, part.size());
  return most;
}

/// The elements that a rank sends in an all-reduce: to each peer, the peer's part of the input and
/// this rank's part of the sum.
inline int64_t sent_in_all_reduce(int64_t count, int rank, int ranks) {
  return count + split(count, ranks, rank).size() * (ranks - 2);
}

/// The bytes of tensors that a rank has sent to other nodes, and the messages that held them.
struct Crossing {
  int64_t bytes = 0;
  int64_t messages = 0;

  void add_message(int64_t size) { *this += {size, size > 0 ? 1 : 0}; }
  void operator+=(const Crossing& more) {
    bytes += more.bytes;
    messages += more.messages;
  }
};

/// One send or receive.
struct Message {
  Operation direction;  ///< Send or Recv.
  int peer;
  Address address;
  int64_t count;
  DType dtype;
};

/// What a step's ops ask of one process group, on tensors in device memory. Call them from within
/// `stream().launch`. A `part` lies in its own place in `whole`, or apart from it; `input` and
/// `output` are the same, or apart.
///
/// A sum's order is that of the group's Hierarchy, so all back ends give the same bits.
class Collectives {
 public:
  virtual ~Collectives() = default;

  virtual Stream& stream() = 0;
  /// What this rank's calls have addressed to other ranks so far.
  virtual int64_t sent_bytes() const = 0;
  /// Nothing where the routes are not Braid's to choose, as with NCCL.
  virtual Crossing crossing() const { return {}; }

  virtual void all_gather_v(Address part, Address whole, Parts parts, DType dtype) = 0;
  virtual void reduce_scatter_v(Address whole, Address part, Parts parts, DType dtype) = 0;
  virtual void all_reduce(Address input, Address output, int64_t count, DType dtype) = 0;
  virtual void send_receive(std::span<const Message> messages) = 0;
  /// Sends `to[r]` of `input` to rank r, and receives `from[r]` of `output` from it. The two
  /// buffers lie apart.
  virtual void all_to_all_v(Address input, Parts to, Address output, Parts from, DType dtype) = 0;

  /// Waits for the stream's earlier work, and copies counts from device memory to the host.
  virtual void download(Address from, std::span<int32_t> to) = 0;
};

}  // namespace braid::comm
