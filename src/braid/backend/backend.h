#pragma once

#include <functional>
#include <memory>
#include <string>

#include "braid/comm/collectives/collectives.h"
#include "braid/comm/collectives/hierarchy.h"
#include "braid/device/device.h"
#include "braid/device/tuner.h"
#include "braid/kernels/table.h"
#include "braid/kernels/target.h"

namespace braid::backend {

enum class DeviceKind : uint8_t { Cpu, Cuda, CudaEmulated };

/// One rank's place in a process group that NCCL is to connect.
struct NcclGroup {
  /// Each group holds this much device memory for the terms of its sums.
  static constexpr int64_t kScratchBytes = int64_t{64} << 20;

  std::string name;
  int rank = 0;
  int size = 1;
  const comm::Hierarchy* hierarchy = nullptr;  ///< It must outlive the group.
  /// The ranks that this rank sends to or receives from. NCCL takes memory for each at first use.
  std::vector<int> peers;
  /// Every rank passes a text, and gets back the text of the group's first rank.
  std::function<std::string(const std::string&)> broadcast;
  double timeout_seconds = 0;
  /// Ends the job with this message. Another thread calls it when a collective hangs or fails,
  /// since the thread that launches may by then be stuck in CUDA.
  std::function<void(const std::string&)> abort;
  Address scratch{};  ///< Scratch must outlive the group, and hold at least 256 bytes per rank.
  int64_t scratch_bytes = kScratchBytes;
};

/// One rank's device, and what runs on it.
class Backend {
 public:
  virtual ~Backend() = default;

  virtual Device& device() = 0;
  virtual const kernels::Kernels& kernels() const = 0;
  /// A stream that can launch the kernels. Only the CPU's kernels use `threads`.
  virtual std::unique_ptr<Stream> make_compute_stream(int threads) = 0;
  /// It chooses for all compute streams. The CPU's kernels have no candidates.
  virtual Tuner& tuner() = 0;

  /// An id that tells this GPU from all others. It is empty for the CPU.
  virtual std::string gpu_id() const = 0;
  /// Such as 0000:3b:00.0. It is empty for the CPU.
  virtual std::string pci_bus_id() const { return ""; }
  /// Why this back end cannot use NCCL; empty if it can.
  virtual std::string nccl_obstacle() const = 0;
  /// All the group's ranks connect together, each with a GPU of its own.
  virtual std::unique_ptr<comm::Collectives> connect_nccl(const NcclGroup& group) = 0;
};

/// Sets the variables that CUDA and NCCL read as they start, unless the user has. Call it before
/// any thread runs, and before MPI, which may start CUDA.
void suggest_gpu_variables();

/// The planning target for a model that computes in `dtype`. The device need not be present.
kernels::Target target_of(DeviceKind kind, DType dtype, int threads);

/// The rank that is number `local_rank` on its host takes that GPU of those that it can see, and
/// ranks beyond their count start again at the first. If there is none that Braid can use, an
/// InputError says why.
std::unique_ptr<Backend> open(DeviceKind kind, int local_rank = 0);

}  // namespace braid::backend

/// The one function that the CUDA library exports. The caller owns the result.
extern "C" braid::backend::Backend* braid_open_cuda(int local_rank);
