// NCCL has no variable counts, and promises no order of sums. Its own collectives serve for even
// all-gathers and integer all-reduces. Otherwise it only moves bytes, and a kernel of Braid's adds
// them.

#include "braid/backend/cuda/nccl_collectives.h"

#include <nccl.h>

#include <cstring>
#include <exception>
#include <mutex>
#include <utility>

#include "braid/backend/cuda/kernels/kernels.h"
#include "braid/backend/cuda/watchdog.h"
#include "braid/base/error.h"
#include "braid/comm/collectives/tree_collectives.h"

namespace braid::cuda {
namespace {

using comm::Message;
using comm::Operation;
using comm::Parts;

std::string describe_nccl(ncclResult_t result) {
  return fmt::format("{}; NCCL_DEBUG=WARN says more, and comm.backend = host does without NCCL",
                     ncclGetErrorString(result));
}

void check_nccl(ncclResult_t result, std::string_view action) {
  if (result != ncclSuccess) throw Error("NCCL could not {}: {}", action, describe_nccl(result));
}

class NcclCollectives final : public comm::Collectives {
 public:
  NcclCollectives(Gpu& gpu, const backend::NcclGroup& group)
      : gpu_(gpu),
        rank_(group.rank),
        size_(group.size),
        hierarchy_(*group.hierarchy),
        scratch_(group.scratch),
        scratch_bytes_(group.scratch_bytes),
        stream_(gpu.ordinal(), GpuStream::Priority::Urgent),
        watchdog_(group, [this] { return background_failure(); }) {
    ncclUniqueId id{};
    if (rank_ == 0) check_nccl(ncclGetUniqueId(&id), "start");
    const std::string shared = group.broadcast({id.internal, sizeof(id.internal)});
    std::memcpy(id.internal, shared.data(), sizeof(id.internal));
    watched("start", [&] {
      use_gpu(gpu.ordinal());
      ncclComm_t made = nullptr;
      check_nccl(ncclCommInitRank(&made, size_, id, rank_), "connect the " + group.name + " group");
      swap_communicator(made);
    });
    watched("start", [&] { open_links(group.peers); });
    stream_.synchronize();
  }

  ~NcclCollectives() override {
    // A failure may be this rank's alone, and then the others would never join it here.
    if (std::uncaught_exceptions() > 0) return;
    cudaSetDevice(gpu_.ordinal());
    cudaStreamSynchronize(stream_.handle());
    // ncclCommDestroy waits for the host's other ranks.
    watchdog_.watch("end", [&] {
      ncclCommDestroy(swap_communicator(nullptr));
      return nullptr;
    });
  }
  NcclCollectives(const NcclCollectives&) = delete;
  NcclCollectives& operator=(const NcclCollectives&) = delete;

  Stream& stream() override { return stream_; }
  int64_t sent_bytes() const override { return sent_bytes_; }

  void all_gather_v(Address part, Address whole, Parts parts, DType dtype) override {
    sent_bytes_ += parts[rank_].size() * size_of(dtype) * (size_ - 1);
    watched("all-gather", [&] { gather(part, whole, parts, dtype); });
  }

  void reduce_scatter_v(Address whole, Address part, Parts parts, DType dtype) override {
    for (int peer = 0; peer < size_; ++peer)
      sent_bytes_ += peer == rank_ ? 0 : parts[peer].size() * size_of(dtype);
    watched("reduce-scatter", [&] { Tree(*this, dtype).reduce_scatter_v(whole, part, parts); });
  }

  void all_reduce(Address input, Address output, int64_t count, DType dtype) override {
    constexpr int64_t kFewBytes = 4096;
    const int64_t bytes = count * size_of(dtype);
    if (bytes == 0) return;
    sent_bytes_ += comm::sent_in_all_reduce(count, rank_, size_) * size_of(dtype);
    watched("all-reduce", [&] {
      if (dtype == DType::I64) {
        return check_nccl(ncclAllReduce(pointer(input), pointer(output), count, ncclInt64, ncclSum,
                                        communicator_, stream_.handle()),
                          "start an all-reduce");
      }
      if (hierarchy_.levels().size() > 1 || bytes > std::min(kFewBytes, scratch_bytes_ / size_))
        return Tree(*this, dtype).all_reduce(input, output, count);
      // Every rank adds a few numbers by itself, which needs no link to each peer.
      gather_evenly(input, scratch_, bytes);
      sum_in_order({scratch_, dtype, size_, count}, {output, dtype, 1, count});
    });
  }

  void send_receive(std::span<const Message> messages) override {
    for (const Message& message : messages) {
      if (message.direction == Operation::Send)
        sent_bytes_ += message.count * size_of(message.dtype);
    }
    watched("send or receive", [&] { exchange(messages); });
  }

  void all_to_all_v(Address input, Parts to, Address output, Parts from, DType dtype) override {
    const int64_t width = size_of(dtype);
    std::vector<Message> messages;
    for (int peer = 0; peer < size_; ++peer) {
      const Address sent = input + to[peer].begin * width;
      const Address received = output + from[peer].begin * width;
      if (peer != rank_) {
        messages.push_back({Operation::Send, peer, sent, to[peer].size(), dtype});
        messages.push_back({Operation::Recv, peer, received, from[peer].size(), dtype});
        sent_bytes_ += to[peer].size() * width;
      } else {
        stream_.copy(sent, received, to[peer].size() * width);
      }
    }
    watched("all-to-all", [&] { exchange(messages); });
  }

  void download(Address from, std::span<int32_t> to) override {
    stream_.download(from, std::as_writable_bytes(to));
  }

 private:
  class Tree final : public comm::TreeCollectives {
   public:
    Tree(NcclCollectives& owner, DType dtype)
        : TreeCollectives(owner.hierarchy_, dtype, owner.scratch_bytes_), owner_(owner) {}

   private:
    Address scratch(int64_t bytes) override {
      if (bytes > owner_.scratch_bytes_)
        throw Error("NCCL's scratch memory is too small for {} ranks", owner_.size_);
      return owner_.scratch_;
    }
    void copy(Address from, Address to, int64_t bytes) override {
      owner_.stream_.copy(from, to, bytes);
    }
    void exchange(std::span<const Message> messages) override { owner_.exchange(messages); }
    void sum(const Terms& terms, Address result) override {
      sum_in_order({terms.address, dtype(), terms.rows, terms.stride},
                   {result, dtype(), 1, terms.count});
    }

    NcclCollectives& owner_;
  };

  void watched(const char* operation, const std::function<void()>& start) {
    watchdog_.watch(operation, [&] {
      start();
      return stream_.record();
    });
  }

  ncclComm_t swap_communicator(ncclComm_t next) {
    const std::lock_guard lock(watched_communicator_);
    return std::exchange(communicator_, next);
  }

  /// Uses each link once, so that NCCL takes its buffers before Braid takes the rest of the GPU's
  /// memory. NCCL has different buffers for large and small all-gathers.
  void open_links(const std::vector<int>& peers) {
    const int64_t large = std::min<int64_t>(scratch_bytes_ / size_, 1 << 20);
    const Address own = scratch_ + rank_;
    stream_.fill_bytes(scratch_, large * size_, 0);
    gather_evenly(own, scratch_, 1);
    gather_evenly(scratch_ + rank_ * large, scratch_, large);
    std::vector<Message> messages;
    for (const int peer : peers) {
      messages.push_back({Operation::Send, peer, own, 1, DType::U8});
      messages.push_back({Operation::Recv, peer, scratch_ + peer, 1, DType::U8});
    }
    exchange(messages);
  }

  std::string background_failure() {
    const std::lock_guard lock(watched_communicator_);
    ncclResult_t state = ncclSuccess;
    if (communicator_ != nullptr)
      check_nccl(ncclCommGetAsyncError(communicator_, &state), "say how it is");
    return state == ncclSuccess || state == ncclInProgress ? "" : describe_nccl(state);
  }

  /// Sends and receives the messages in one NCCL group. Both ends leave out an empty message.
  void exchange(std::span<const Message> messages) {
    check_nccl(ncclGroupStart(), "start a transfer");
    for (const Message& message : messages) {
      const size_t bytes = message.count * size_of(message.dtype);
      if (bytes == 0) continue;
      void* data = pointer(message.address);
      check_nccl(
          message.direction == Operation::Send
              ? ncclSend(data, bytes, ncclUint8, message.peer, communicator_, stream_.handle())
              : ncclRecv(data, bytes, ncclUint8, message.peer, communicator_, stream_.handle()),
          "start a transfer");
    }
    check_nccl(ncclGroupEnd(), "start a transfer");
  }

  void gather_evenly(Address part, Address whole, int64_t bytes) {
    check_nccl(ncclAllGather(pointer(part), pointer(whole), bytes, ncclUint8, communicator_,
                             stream_.handle()),
               "start an all-gather");
  }

  void gather(Address part, Address whole, Parts parts, DType dtype) {
    const int64_t width = size_of(dtype);
    const int64_t count = parts[rank_].size();
    const std::vector<Range> even = comm::split_parts(count * size_, size_);
    if (count > 0 && std::equal(parts.begin(), parts.end(), even.begin()))
      return gather_evenly(part, whole, count * width);
    Tree(*this, dtype).all_gather_v(part, whole, parts);
  }

  Gpu& gpu_;
  int rank_;
  int size_;
  const comm::Hierarchy& hierarchy_;
  Address scratch_;
  int64_t scratch_bytes_;
  int64_t sent_bytes_ = 0;
  GpuStream stream_;
  std::mutex watched_communicator_;
  ncclComm_t communicator_ = nullptr;
  Watchdog watchdog_;
};

}  // namespace

std::string unfit_nccl_version() {
  int version = 0;
  check_nccl(ncclGetVersion(&version), "give its version");
  // Before 2.26, NCCL could not order the launches of several communicators.
  return version >= NCCL_VERSION(2, 26, 0) ? "" : "this NCCL is older than 2.26";
}

std::unique_ptr<comm::Collectives> nccl_collectives(Gpu& gpu, const backend::NcclGroup& group) {
  return std::make_unique<NcclCollectives>(gpu, group);
}

}  // namespace braid::cuda
