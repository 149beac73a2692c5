// NCCL's communicators, sends, receives, all-gathers and integer all-reduces.

#include <nccl.h>
#include <unistd.h>

#include <random>
#include <utility>

#include "emulator/fakes/runtime.h"
#include "emulator/handles.h"
#include "emulator/sockets.h"

namespace braid::emulator {
namespace {

constexpr std::string_view kIdPrefix = "braid-emulator-";
constexpr int kFirstFaultyOperation = 200;

/// NCCL takes ranks with different values of NCCL_HOSTID to be on different machines.
uint64_t place_of(const Gpu& gpu) {
  return std::hash<std::string>()(variable("NCCL_HOSTID")) + gpu.number();
}

struct Communicator {
  Communicator(const std::string& name, int rank, int size)
      : gpu(current_gpu()), sockets(name, rank, size, place_of(gpu)) {}

  /// An operation that cannot finish keeps its stream until the communicator is aborted.
  void run(std::span<const Transfer> transfers, bool may_fault) {
    if (may_fault && has_fault("nccl-fails")) {
      error = ncclSystemError;
    } else if (!may_fault || !has_fault("nccl-hangs")) {
      if (sockets.exchange(transfers)) return;
      error = ncclRemoteError;
    }
    std::unique_lock lock(mutex);
    if (!changed.wait_for(lock, peer_timeout(), [&] { return is_aborted; })) {
      fail("NCCL's rank " + std::to_string(sockets.rank()) + " waits in vain for ncclCommAbort");
    }
  }

  void abort() {
    const std::lock_guard lock(mutex);
    is_aborted = true;
    sockets.cut();
    changed.notify_all();
  }

  Gpu& gpu;
  Sockets sockets;
  std::atomic<ncclResult_t> error = ncclSuccess;
  /// The end of the communicator's last operation.
  Clock end;
  std::mutex mutex;
  std::condition_variable changed;
  bool is_aborted = false;
};

using Communicators = Handles<ncclComm_t, Communicator>;

/// The calls that will be one piece of work.
struct Group {
  int depth = 0;
  ncclResult_t result = ncclSuccess;
  std::shared_ptr<Communicator> communicator;
  cudaStream_t stream = nullptr;
  Work work{"NCCL", {}, {}, true};
  std::vector<Transfer> transfers;
  std::function<void()> afterwards;
};

thread_local Group open_group;

struct NcclState {
  std::atomic<const char*> last_complaint = "";
  std::mutex mutex;
  std::map<const Gpu*, int64_t> operations;
};

ncclResult_t complain(ncclResult_t result, const char* why) {
  the<NcclState>().last_complaint = why;
  if (open_group.depth > 0) open_group.result = result;
  return result;
}

ncclResult_t launch_group(Group group) {
  if (group.result != ncclSuccess || group.transfers.empty()) return group.result;
  const std::shared_ptr<Communicator> communicator = group.communicator;
  Gpu& gpu = communicator->gpu;
  if (gpu.error() != cudaSuccess) return complain(ncclUnhandledCudaError, "the GPU has failed");
  std::unique_lock counting(the<NcclState>().mutex);
  const bool may_fault = ++the<NcclState>().operations[&gpu] >= kFirstFaultyOperation;
  counting.unlock();

  group.work.run = [=, transfers = std::move(group.transfers),
                    afterwards = std::move(group.afterwards)] {
    communicator->run(transfers, may_fault);
    if (afterwards) afterwards();
  };
  // The operations of one communicator run in turn, whichever streams they are on.
  const size_t stream = stream_of(group.stream).index;
  gpu.order_after(stream, communicator->end);
  communicator->end = submit({&gpu, stream}, std::move(group.work));
  return ncclSuccess;
}

/// One call, which joins the open group or is a group by itself. `add` adds its transfers.
ncclResult_t add_call(ncclComm_t handle, cudaStream_t stream, ncclDataType_t type, int peer,
                      const std::function<void(const Sockets&)>& add,
                      const char* user = __builtin_FUNCTION()) {
  const auto communicator = Communicators::find(handle, user);
  if (type != ncclUint8 && type != ncclChar) fail("NCCL is emulated only for bytes");
  if (communicator->error != ncclSuccess) {
    return complain(communicator->error, "an earlier operation has failed");
  }
  if (peer < 0 || peer >= communicator->sockets.size()) {
    return complain(ncclInvalidArgument, "the peer is out of range");
  }
  if (stream_of(stream, user).gpu != &communicator->gpu) {
    return complain(ncclUnhandledCudaError, "the stream belongs to another GPU");
  }
  if (open_group.communicator &&
      (open_group.communicator != communicator || open_group.stream != stream)) {
    fail("a group of NCCL calls is emulated only for one communicator and one stream");
  }
  ncclGroupStart();
  open_group.communicator = communicator;
  open_group.stream = stream;
  add(communicator->sockets);
  return ncclGroupEnd();
}

void add_transfer(int peer, bool sends, bool is_gather, const void* buffer, size_t count) {
  const auto bytes = static_cast<int64_t>(count);
  void* contents = use(open_group.work, {buffer, bytes, !sends}, open_group.communicator->gpu);
  open_group.transfers.push_back({peer, sends, is_gather, contents, bytes});
}

}  // namespace

// NOLINTBEGIN(readability-identifier-naming, readability-inconsistent-declaration-parameter-name)
// These are NVIDIA's functions.
extern "C" {

ncclResult_t ncclGetVersion(int* version) {
  *version = NCCL_VERSION_CODE;
  return ncclSuccess;
}

const char* ncclGetErrorString(ncclResult_t result) {
  switch (result) {
    case ncclSuccess: return "no error";
    case ncclUnhandledCudaError: return "unhandled cuda error";
    case ncclSystemError: return "unhandled system error";
    case ncclInvalidArgument: return "invalid argument";
    case ncclInvalidUsage: return "invalid usage";
    case ncclRemoteError: return "remote process exited or there was a network error";
    default: return "unknown result code";
  }
}

const char* ncclGetLastError(ncclComm_t /*handle*/) { return the<NcclState>().last_complaint; }

ncclResult_t ncclGetUniqueId(ncclUniqueId* id) {
  *id = {};
  std::random_device random;
  const std::string name = std::string(kIdPrefix) + std::to_string(getpid()) + "-" +
                           std::to_string(random()) + "-" + std::to_string(random());
  name.copy(id->internal, name.size());
  return ncclSuccess;
}

ncclResult_t ncclCommInitRank(ncclComm_t* handle, int size, ncclUniqueId id, int rank) {
  if (open_group.depth > 0) fail("ncclCommInitRank in a group is not emulated");
  *handle = nullptr;
  if (current_error() != cudaSuccess) return complain(ncclUnhandledCudaError, "there is no GPU");
  if (rank < 0 || rank >= size) return complain(ncclInvalidArgument, "the rank is out of range");
  if (!std::string_view(id.internal, sizeof(id.internal)).starts_with(kIdPrefix)) {
    return complain(ncclInternalError, "the id is not from ncclGetUniqueId");
  }
  const auto communicator = std::make_shared<Communicator>(id.internal, rank, size);
  const std::vector<uint64_t>& places = communicator->sockets.places();
  if (std::set(places.begin(), places.end()).size() != places.size()) {
    return complain(ncclInvalidUsage, "Duplicate GPU detected");
  }
  *handle = Communicators::add(communicator);
  return ncclSuccess;
}

ncclResult_t ncclCommDestroy(ncclComm_t handle) {
  if (handle == nullptr) return ncclSuccess;
  const auto communicator = Communicators::remove(handle);
  host_wait(communicator->gpu, communicator->end);
  return ncclSuccess;
}

ncclResult_t ncclCommAbort(ncclComm_t handle) {
  if (handle != nullptr) Communicators::remove(handle)->abort();
  return ncclSuccess;
}

ncclResult_t ncclCommGetAsyncError(ncclComm_t handle, ncclResult_t* error) {
  *error = Communicators::find(handle)->error;
  return ncclSuccess;
}

ncclResult_t ncclGroupStart() {
  ++open_group.depth;
  return ncclSuccess;
}

ncclResult_t ncclGroupEnd() {
  if (open_group.depth == 0) return complain(ncclInvalidUsage, "no group is open");
  return --open_group.depth > 0 ? ncclSuccess : launch_group(std::exchange(open_group, {}));
}

ncclResult_t ncclSend(const void* from, size_t count, ncclDataType_t type, int peer,
                      ncclComm_t handle, cudaStream_t stream) {
  return add_call(handle, stream, type, peer,
                  [&](const Sockets&) { add_transfer(peer, true, false, from, count); });
}

ncclResult_t ncclRecv(void* to, size_t count, ncclDataType_t type, int peer, ncclComm_t handle,
                      cudaStream_t stream) {
  return add_call(handle, stream, type, peer,
                  [&](const Sockets&) { add_transfer(peer, false, false, to, count); });
}

ncclResult_t ncclAllGather(const void* from, void* to, size_t count, ncclDataType_t type,
                           ncclComm_t handle, cudaStream_t stream) {
  return add_call(handle, stream, type, 0, [&](const Sockets& sockets) {
    for (int peer = 0; peer < sockets.size() && count > 0; ++peer) {
      const void* part = static_cast<std::byte*>(to) + peer * count;
      if (peer == sockets.rank() && part == from) continue;
      add_transfer(peer, true, true, from, count);
      add_transfer(peer, false, true, part, count);
    }
  });
}

ncclResult_t ncclAllReduce(const void* from, void* to, size_t count, ncclDataType_t type,
                           ncclRedOp_t op, ncclComm_t handle, cudaStream_t stream) {
  if (type != ncclInt64 || op != ncclSum) fail("ncclAllReduce is emulated only for sums of int64");
  return add_call(handle, stream, ncclUint8, 0, [&](const Sockets& sockets) {
    const auto bytes = static_cast<int64_t>(count * sizeof(uint64_t));
    const auto terms = std::make_shared<std::vector<uint64_t>>(count * sockets.size());
    const auto contents = [&](const void* buffer, bool is_written) {
      return use(open_group.work, {buffer, bytes, is_written}, open_group.communicator->gpu);
    };
    auto* sums = static_cast<uint64_t*>(contents(to, true));
    void* own = from == to ? sums : contents(from, false);  // NCCL allows a sum in place.
    for (int peer = 0; peer < sockets.size(); ++peer) {
      open_group.transfers.push_back({peer, true, true, own, bytes});
      open_group.transfers.push_back({peer, false, true, terms->data() + peer * count, bytes});
    }
    open_group.afterwards = [=] {
      for (size_t i = 0; i < terms->size(); ++i)
        sums[i % count] = (i < count ? 0 : sums[i % count]) + (*terms)[i];
    };
  });
}

}  // extern "C"
// NOLINTEND(readability-identifier-naming, readability-inconsistent-declaration-parameter-name)

}  // namespace braid::emulator
