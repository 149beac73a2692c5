#pragma once

#include <atomic>
#include <functional>
#include <memory>
#include <span>
#include <vector>

#include "braid/comm/collectives/collectives.h"
#include "braid/comm/collectives/hierarchy.h"
#include "braid/comm/collectives/round.h"
#include "braid/device/host_stream.h"

namespace braid::comm {

/// The collectives of one process group, on host memory. Each returns when this rank's result is
/// complete; to overlap one with computing, launch it on `stream()`. One runs at a time. Input and
/// output may overlap, except in the all-to-alls; in `all_reduce` and `reduce`, only exactly.
///
/// Every sum is taken in rank order, ((x0 + x1) + x2) + ..., whichever rank computes it. So the
/// bits of a result depend neither on timing nor on how the buffer is split.
///
/// Given a hierarchy that spans nodes, the all-gathers, reduce-scatters, all-reduce and broadcast
/// run along it instead, on the terms of TreeCollectives, and each level adds in its own order.
class Communicator {
 public:
  static constexpr int64_t kDefaultStagingBytes = int64_t{200} << 20;

  /// `staging_bytes` caps the host memory for blocks on their way. It is taken as it is needed.
  explicit Communicator(std::unique_ptr<Transport> transport,
                        int64_t staging_bytes = kDefaultStagingBytes);

  /// Replaces the transport by another among the same ranks.
  void reconnect(std::unique_ptr<Transport> transport, int64_t staging_bytes);

  /// All ranks must be given the same nodes and shape.
  void place(Hierarchy hierarchy) { hierarchy_ = std::move(hierarchy); }
  const Hierarchy& hierarchy() const { return hierarchy_; }

  int rank() const { return transport_->rank(); }
  int size() const { return transport_->size(); }
  HostStream& stream() { return stream_; }
  /// What this rank's calls have addressed to other ranks so far, without signatures and padding.
  int64_t sent_bytes() const { return sent_bytes_; }

  /// Ask only while the stream is idle.
  Crossing crossing() const { return crossing_; }

  /// Puts each rank's `part` into its place in every rank's `whole`.
  void all_gather_v(Address part, Address whole, Parts parts, DType dtype);
  void all_gather(Address part, Address whole, int64_t count, DType dtype);

  /// Reduces `whole` over the ranks, and leaves this rank's part of the result in `part`.
  void reduce_scatter_v(Address whole, Address part, Parts parts, DType dtype,
                        Reduction reduction = Reduction::Sum);
  void reduce_scatter(Address whole, Address part, int64_t count, DType dtype,
                      Reduction reduction = Reduction::Sum);

  void all_reduce(Address input, Address output, int64_t count, DType dtype,
                  Reduction reduction = Reduction::Sum);
  void reduce(Address input, Address output, int64_t count, DType dtype, Reduction reduction,
              int root);
  void broadcast(Address buffer, int64_t count, DType dtype, int root);
  void scatter(Address whole, Address part, int64_t count, DType dtype, int root);

  /// Sends `to[r]` of `input` to rank r, and receives `from[r]` of `output` from it. All ranks must
  /// have the same two dtypes.
  void all_to_all_v(Address input, Parts to, DType input_dtype, Address output, Parts from,
                    DType output_dtype);
  void all_to_all(Address input, Address output, int64_t count, DType dtype);

  void barrier();

  /// Only the peers take part, in any number of calls. Messages to different peers, and those in
  /// opposite directions, do not wait for one another.
  void send_receive(std::span<const Message> messages);

 private:
  class Tree;

  /// Where a slice of this rank's part is to be reduced to, given spare room for it.
  using Destination = std::function<Bytes(Range slice, Bytes spare)>;

  void open(const Signature& signature, int64_t longest_bytes = 0, uint64_t balance = 0);
  void open(Signature signature, Parts parts);
  void run(const Round& round, int64_t longest_bytes);
  void gather(Address part, Address whole, Parts parts, DType dtype);
  void reduce_to_parts(Address whole, Address part, Parts parts, const Signature& call);
  void reduce_slices(Address whole, Parts parts, const Signature& call,
                     const Destination& destination,
                     const std::function<void(Range slice, ConstBytes result)>& then);
  [[noreturn]] void explain_imbalance(const Round& round);

  std::unique_ptr<Transport> transport_;
  int64_t staging_bytes_;
  Hierarchy hierarchy_;
  Crossing crossing_;
  std::atomic<int64_t> sent_bytes_ = 0;
  Limits agreed_;                           // The limits of the call in progress.
  std::vector<std::byte> terms_, relayed_;  // Each takes at most half of the staging memory.
  HostStream stream_;
};

/// The ranks that a communicator on this hierarchy talks to, unless it scatters, reduces to a root,
/// has all-to-alls, or sends to others than its neighbours in the ring of ranks.
std::vector<int> usual_peers(const Hierarchy& hierarchy);

}  // namespace braid::comm
