#pragma once

#include <cstdint>
#include <map>
#include <string>

// The emulator runs the CUDA back end's own sources on the host, behind fakes of the CUDA runtime,
// cuBLASLt and NCCL. This is what tests may ask of it.
//
// A broken rule ends the process, with a line on standard error that begins "emulator: ".
//
// In a whole program, variables steer it:
//   BRAID_EMULATOR_ORDER    lazy (the default) or eager
//   BRAID_EMULATOR_GPUS     how many GPUs there are; 8 by default. CUDA_VISIBLE_DEVICES picks some
//   BRAID_EMULATOR_MEMORY   the bytes that each has
//   BRAID_EMULATOR_SMS      the multiprocessors that each claims to have
//   BRAID_EMULATOR_FAULT    old-driver; sm-75; capture, which fails; launch:KERNEL, whose launch
//                           fails; crash:KERNEL, which fails as it runs; wrong:KERNEL, whose stores
//                           are a little off;
//                           algorithms, of which cuBLASLt launches only its first;
//                           nccl-hangs or nccl-fails, from a GPU's 200th operation on
//   BRAID_EMULATOR_TIMEOUT  the seconds for which NCCL waits for a peer; 120 by default

namespace braid::emulator {

enum class Order : uint8_t {
  Lazy,  ///< Work runs only once the host waits for something that needs it.
  Eager  ///< A GPU runs all its streams' work at once, one piece at a time, in the order of launch.
};

/// Call this only while no work is queued.
void set_order(Order order);

/// The trainer has no use for the legacy default stream, so at first any use of it is a broken
/// rule.
void allow_default_stream(bool allows);

/// From now on, only so many blocks at each end of a grid run, and cuBLASLt computes nothing; 0
/// runs all again. It lets a test launch on tensors of many gigabytes.
void sample_blocks(int64_t blocks);

/// Whether kernels count bytes and bank conflicts, which slows them. At first they do not.
void count_accesses(bool counts);

/// What the launches of one kernel have done.
struct KernelCounts {
  int64_t launches = 0;
  /// The traffic of global memory: the 32-byte sectors that each access of a warp asks for.
  int64_t read_bytes = 0, written_bytes = 0;
  /// Of that traffic, the bytes that threads asked for in accesses of less than 16 bytes.
  int64_t narrow_bytes = 0;
  /// The turns that accesses to shared memory took beyond the least.
  int64_t bank_conflicts = 0;
  int64_t mmas = 0;
  /// Whether, in every launch, the last byte of its largest operand was touched.
  bool reached_the_end = true;
};

struct Counts {
  std::map<std::string, KernelCounts> kernels;  ///< By name.
  int64_t host_waits = 0;                       ///< Calls that wait for a GPU, from any thread.
  int64_t launches =
      0;  ///< Calls that queue a kernel, a library's work, a copy, an event or a graph.
  int64_t graphs = 0;       ///< The graphs that were instantiated.
  int64_t allocations = 0;  ///< Allocations of device memory and of pinned memory.
};

/// The counts since the last call. A kernel counts once it has run.
Counts take_counts();

}  // namespace braid::emulator
