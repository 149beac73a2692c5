#pragma once

#include <cuda_runtime_api.h>

#include <optional>
#include <string_view>

#include "braid/device/tuner.h"

// What the trainer and libbraid both need of CUDA's runtime.

namespace braid::cuda {

/// Throws an Error that ends "... could not `action`", with CUDA's reason.
void check(cudaError_t status, std::string_view action);

/// Each throws an InputError if Braid's kernels cannot run.
void check_driver();
void check_capability(int ordinal);

/// Makes GPU `ordinal` the calling thread's current device.
void use_gpu(int ordinal);
int current_ordinal();

/// The GPU that holds this memory. Any GPU reaches managed and pinned memory, which count as the
/// current one's. Returns nothing for the host's ordinary memory.
std::optional<int> ordinal_holding(Address address);

/// While this lives, the calling thread's kernels go to `stream`.
class LaunchScope {
 public:
  explicit LaunchScope(cudaStream_t stream);
  ~LaunchScope();
  LaunchScope(const LaunchScope&) = delete;
  LaunchScope& operator=(const LaunchScope&) = delete;

  static const LaunchScope& current();
  cudaStream_t stream() const { return stream_; }

  /// Launches one of a kernel's candidates.
  std::function<void(const Candidates&)> choose = [](const Candidates& all) { all.launch(0); };

 private:
  cudaStream_t stream_;
  const LaunchScope* outer_;
};

}  // namespace braid::cuda
