#include "braid/backend/cuda/runtime.h"

#include <utility>

#include "braid/backend/cuda/launch.h"
#include "braid/base/error.h"
#include "braid/device/pointer.h"

namespace braid::cuda {
namespace {

thread_local const LaunchScope* innermost_scope = nullptr;

int attribute_of(int ordinal, cudaDeviceAttr attribute) {
  int value = 0;
  check(cudaDeviceGetAttribute(&value, attribute, ordinal), "describe itself");
  return value;
}

}  // namespace

void check(cudaError_t status, std::string_view action) {
  if (status == cudaSuccess) return;
  const bool lacks_code =
      status == cudaErrorNoKernelImageForDevice || status == cudaErrorUnsupportedPtxVersion;
  throw Error("the GPU could not {}: {} ({}){}", action, cudaGetErrorString(status),
              cudaGetErrorName(status),
              lacks_code ? "; build Braid beside it, with -DCMAKE_CUDA_ARCHITECTURES=native" : "");
}

void check_driver() {
  int driver = 0;
  cudaDriverGetVersion(&driver);
  if (driver == 0) throw InputError("there is no NVIDIA driver, and so no GPU");
  // A driver serves all runtimes of its own major version.
  if (driver / 1000 >= CUDART_VERSION / 1000) return;
  throw InputError(
      "the NVIDIA driver is for CUDA {}.{}, and Braid was built with CUDA {}; update the driver, "
      "or build with an older CUDA",
      driver / 1000, driver % 1000 / 10, CUDART_VERSION / 1000);
}

void check_capability(int ordinal) {
  constexpr int kLeastMajor = 8;
  const int major = attribute_of(ordinal, cudaDevAttrComputeCapabilityMajor);
  if (major >= kLeastMajor) return;
  cudaDeviceProp properties{};
  check(cudaGetDeviceProperties(&properties, ordinal), "describe itself");
  throw InputError("the GPU, {}, has compute capability {}.{}, and Braid needs {}.0 or later",
                   std::string_view(properties.name), major, properties.minor, kLeastMajor);
}

void use_gpu(int ordinal) { check(cudaSetDevice(ordinal), "be opened"); }

int current_ordinal() {
  int ordinal = 0;
  check(cudaGetDevice(&ordinal), "be opened");
  return ordinal;
}

std::optional<int> ordinal_holding(Address address) {
  cudaPointerAttributes attributes{};
  check(cudaPointerGetAttributes(&attributes, pointer(address)), "say where memory lies");
  if (attributes.type == cudaMemoryTypeUnregistered) return std::nullopt;
  return attributes.type == cudaMemoryTypeDevice ? attributes.device : current_ordinal();
}

LaunchScope::LaunchScope(cudaStream_t stream)
    : stream_(stream), outer_(std::exchange(innermost_scope, this)) {}

LaunchScope::~LaunchScope() { innermost_scope = outer_; }

const LaunchScope& LaunchScope::current() {
  if (innermost_scope == nullptr) throw Error("a CUDA kernel was called outside Stream::launch");
  return *innermost_scope;
}

void launch_chosen(const Candidates& candidates) { LaunchScope::current().choose(candidates); }

void launch_grid(const char* name, const void* kernel, int64_t blocks, int threads,
                 int64_t shared_bytes, void* arguments) {
  constexpr int64_t kSharedBytesUnasked = 48 << 10;
  if (blocks > INT32_MAX) throw Error("{} needs {} blocks, which no grid can hold", name, blocks);
  cudaError_t status = cudaSuccess;
  // Threads share a kernel's limit, so none may set it lower than another needs.
  if (shared_bytes > kSharedBytesUnasked) {
    status =
        cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, kMostSharedBytes);
  }
  if (status == cudaSuccess) {
    status = cudaLaunchKernel(kernel, dim3(static_cast<unsigned>(blocks)), dim3(threads),
                              &arguments, shared_bytes, LaunchScope::current().stream());
  }
  if (status != cudaSuccess) check(status, fmt::format("launch {}", name));
}

}  // namespace braid::cuda
