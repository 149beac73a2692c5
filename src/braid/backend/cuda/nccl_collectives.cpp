// NCCL has no variable counts, and promises no order of sums. So it only moves bytes, mostly in
// groups of sends and receives, and a kernel of Braid's adds them in rank order.

#include "braid/backend/cuda/nccl_collectives.h"

#include <nccl.h>

#include <cstring>
#include <exception>
#include <mutex>
#include <utility>

#include "braid/backend/cuda/kernels/kernels.h"
#include "braid/backend/cuda/watchdog.h"
#include "braid/base/error.h"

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
    watched("reduce-scatter", [&] { reduce(whole, part, parts, dtype); });
  }

  // Every rank adds a few numbers by itself, which needs no link to each peer.
  void all_reduce(Address input, Address output, int64_t count, DType dtype) override {
    constexpr int64_t kFewBytes = 4096;
    const int64_t bytes = count * size_of(dtype);
    if (bytes == 0) return;
    sent_bytes_ += comm::sent_in_all_reduce(count, rank_, size_) * size_of(dtype);
    watched("all-reduce", [&] {
      if (bytes <= std::min(kFewBytes, scratch_bytes_ / size_)) {
        gather_evenly(input, scratch_, bytes);
        return sum_in_order({scratch_, dtype, size_, count}, {output, dtype, 1, count});
      }
      const std::vector<Range> parts = comm::split_parts(count, size_, 16 / size_of(dtype));
      const Address own = output + parts[rank_].begin * size_of(dtype);
      reduce(input, own, parts, dtype);
      gather(own, output, parts, dtype);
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
    std::vector<Message> messages;
    for (int peer = 0; peer < size_; ++peer) {
      const Address place = whole + parts[peer].begin * width;
      if (peer != rank_) {
        messages.push_back({Operation::Send, peer, part, count, dtype});
        messages.push_back({Operation::Recv, peer, place, parts[peer].size(), dtype});
      } else if (place != part) {
        stream_.copy(part, place, count * width);
      }
    }
    exchange(messages);
  }

  /// The scratch memory has a row for each rank's term, and takes a slice of the part at a time.
  void reduce(Address whole, Address part, Parts parts, DType dtype) {
    const int64_t width = size_of(dtype);
    const int64_t most = scratch_bytes_ / size_ / kGpuAlignment * kGpuAlignment / width;
    for_blocks({0, comm::longest(parts)}, most, [&](Range slice) {
      const View terms{scratch_, dtype, size_, round_up(slice.size(), kGpuAlignment / width)};
      const auto slice_of = [&](int rank) {
        return intersect(slice.shifted(parts[rank].begin), parts[rank]);
      };
      const int64_t count = slice_of(rank_).size();
      std::vector<Message> messages;
      for (int peer = 0; peer < size_; ++peer) {
        const Address theirs = whole + slice_of(peer).begin * width;
        const Address row = terms.slice({peer, peer + 1}).address;
        if (peer != rank_) {
          messages.push_back({Operation::Send, peer, theirs, slice_of(peer).size(), dtype});
          messages.push_back({Operation::Recv, peer, row, count, dtype});
        } else {
          stream_.copy(theirs, row, count * width);
        }
      }
      exchange(messages);
      if (count > 0) sum_in_order(terms, {part + slice.begin * width, dtype, 1, count});
    });
  }

  Gpu& gpu_;
  int rank_;
  int size_;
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
