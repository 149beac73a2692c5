// The CUDA runtime's devices, errors and memory.

#include <algorithm>
#include <bit>
#include <cstdlib>
#include <cstring>
#include <sstream>
#include <utility>

#include "emulator/control.h"
#include "emulator/fakes/runtime.h"
#include "emulator/memory.h"

namespace braid::emulator {
namespace {

thread_local int current_ordinal = 0;
thread_local cudaError_t last_error = cudaSuccess;

struct Machine {
  /// As in the real runtime, the list ends before the first entry that names no GPU.
  Machine() {
    const int64_t count = number_variable("BRAID_EMULATOR_GPUS", 8);
    const char* visible = std::getenv("CUDA_VISIBLE_DEVICES");
    for (int number = 0; visible == nullptr && number < count; ++number) gpus.emplace_back(number);
    std::istringstream list(visible == nullptr ? "" : visible);
    for (int number = 0; list >> number && number >= 0 && number < count; list.ignore()) {
      gpus.emplace_back(number);
    }
  }
  std::deque<Gpu> gpus;
};

cudaError_t error_of_ordinal(int ordinal) {
  if (has_fault("old-driver")) return cudaErrorInsufficientDriver;
  if (visible_gpus().empty()) return cudaErrorNoDevice;
  return ordinal >= 0 && ordinal < std::ssize(visible_gpus()) ? cudaSuccess
                                                              : cudaErrorInvalidDevice;
}

struct ErrorText {
  cudaError_t error;
  const char *name, *text;
};

ErrorText text_of(cudaError_t error) {
  constexpr ErrorText kTexts[] = {
      {cudaSuccess, "cudaSuccess", "no error"},
      {cudaErrorInvalidValue, "cudaErrorInvalidValue", "invalid argument"},
      {cudaErrorMemoryAllocation, "cudaErrorMemoryAllocation", "out of memory"},
      {cudaErrorInsufficientDriver, "cudaErrorInsufficientDriver",
       "CUDA driver version is insufficient for CUDA runtime version"},
      {cudaErrorNoDevice, "cudaErrorNoDevice", "no CUDA-capable device is detected"},
      {cudaErrorInvalidDevice, "cudaErrorInvalidDevice", "invalid device ordinal"},
      {cudaErrorNoKernelImageForDevice, "cudaErrorNoKernelImageForDevice",
       "no kernel image is available for execution on the device"},
      {cudaErrorInvalidResourceHandle, "cudaErrorInvalidResourceHandle", "invalid resource handle"},
      {cudaErrorNotReady, "cudaErrorNotReady", "device not ready"},
      {cudaErrorIllegalAddress, "cudaErrorIllegalAddress",
       "an illegal memory access was encountered"},
      {cudaErrorStreamCaptureInvalidated, "cudaErrorStreamCaptureInvalidated",
       "operation failed due to a previous error during capture"},
      {cudaErrorLaunchOutOfResources, "cudaErrorLaunchOutOfResources",
       "too many resources requested for launch"}};
  const auto* found = std::ranges::find(kTexts, error, &ErrorText::error);
  if (found != std::end(kTexts)) return *found;
  return {error, "unrecognized error code", "unrecognized error code"};
}

cudaError_t allocate_for_host(void** pointer, size_t bytes, bool is_pinned) {
  require_no_capture("an allocation");
  if (current_error() != cudaSuccess) return noted(current_error());
  *pointer = nullptr;
  if (bytes == 0) return cudaSuccess;
  *pointer = allocate(current_gpu().number(), static_cast<int64_t>(bytes), is_pinned);
  if (*pointer == nullptr) return noted(cudaErrorMemoryAllocation);
  update_counts([](Counts& counts) { ++counts.allocations; });
  return cudaSuccess;
}

cudaError_t free_for_host(void* pointer, bool is_pinned) {
  if (pointer == nullptr) return noted(current_error());
  const auto allocation = find_allocation(pointer);
  if (!allocation || allocation->start != number_of(pointer) ||
      allocation->is_pinned != is_pinned) {
    return noted(cudaErrorInvalidValue);
  }
  Gpu& gpu = *std::ranges::find(visible_gpus(), allocation->gpu, &Gpu::number);
  const cudaError_t error = wait_for_whole(gpu);
  release(*allocation);
  return error;
}

/// Pageable memory has no allocation, and is its own contents.
struct CopyEnd {
  CopyEnd(const void* address, size_t bytes)
      : allocation(find_allocation(address)),
        is_on_device(allocation && !allocation->is_pinned),
        fits(allocation ? allocation->holds(number_of(address) + bytes) : address != nullptr),
        contents(allocation.value_or(Allocation{}).contents(address)) {}

  std::optional<Allocation> allocation;
  bool is_on_device, fits;
  void* contents;
};

}  // namespace

std::deque<Gpu>& visible_gpus() { return the<Machine>().gpus; }
Gpu& current_gpu() { return visible_gpus().at(current_ordinal); }

cudaError_t current_error() {
  const cudaError_t error = error_of_ordinal(current_ordinal);
  return error != cudaSuccess ? error : current_gpu().error();
}

cudaError_t noted(cudaError_t error) {
  if (error != cudaSuccess) last_error = error;
  return error;
}

cudaError_t host_wait(Gpu& gpu, const Clock& moment) {
  require_no_capture("a wait of the host");
  update_counts([](Counts& counts) { ++counts.host_waits; });
  gpu.wait_for(moment);
  return noted(gpu.error());
}

void* use(Work& work, const cuda::Operand& operand, const Gpu& gpu) {
  if (operand.bytes == 0) return nullptr;
  for (const cuda::Operand& other : work.operands) {
    if (clash(operand, other)) fail("the operands of " + work.name + " overlap");
  }
  work.operands.push_back(operand);
  return require_allocation(operand, gpu.number(), work.name).contents(operand.start);
}

// NOLINTBEGIN(readability-identifier-naming, readability-inconsistent-declaration-parameter-name)
// These are NVIDIA's functions.
extern "C" {

cudaError_t cudaGetLastError() {
  const cudaError_t error = std::exchange(last_error, cudaSuccess);
  return error != cudaSuccess ? error : current_error();
}
const char* cudaGetErrorName(cudaError_t error) { return text_of(error).name; }
const char* cudaGetErrorString(cudaError_t error) { return text_of(error).text; }

cudaError_t cudaDriverGetVersion(int* version) {
  *version = has_fault("old-driver") ? 12040 : CUDART_VERSION;
  return cudaSuccess;
}

cudaError_t cudaRuntimeGetVersion(int* version) {
  *version = CUDART_VERSION;
  return cudaSuccess;
}

cudaError_t cudaGetDeviceCount(int* count) {
  if (error_of_ordinal(0) == cudaSuccess) *count = static_cast<int>(visible_gpus().size());
  return noted(error_of_ordinal(0));
}

cudaError_t cudaSetDevice(int ordinal) {
  if (error_of_ordinal(ordinal) == cudaSuccess) current_ordinal = ordinal;
  return noted(error_of_ordinal(ordinal));
}

cudaError_t cudaGetDevice(int* ordinal) {
  if (error_of_ordinal(current_ordinal) == cudaSuccess) *ordinal = current_ordinal;
  return noted(error_of_ordinal(current_ordinal));
}

cudaError_t cudaSetDeviceFlags(unsigned flags) {
  // There is at most one way to wait.
  if (flags > cudaDeviceMask || std::popcount(flags & cudaDeviceScheduleMask) > 1) {
    return noted(cudaErrorInvalidValue);
  }
  return noted(current_error());
}

cudaError_t cudaGetDeviceProperties(cudaDeviceProp* properties, int ordinal) {
  if (error_of_ordinal(ordinal) != cudaSuccess) return noted(error_of_ordinal(ordinal));
  *properties = {};
  std::ranges::copy(std::string_view("emulated GPU"), properties->name);
  properties->major = has_fault("sm-75") ? 7 : 8;
  properties->minor = has_fault("sm-75") ? 5 : 0;
  std::ranges::fill(properties->uuid.bytes,
                    static_cast<char>(visible_gpus()[ordinal].number() + 1));
  properties->totalGlobalMem = total_bytes();
  properties->multiProcessorCount = static_cast<int>(number_variable("BRAID_EMULATOR_SMS", 1));
  properties->unifiedAddressing = 1;
  properties->pciBusID = 0xaf;
  return cudaSuccess;
}

cudaError_t cudaDeviceGetAttribute(int* value, cudaDeviceAttr attribute, int ordinal) {
  if (attribute != cudaDevAttrComputeCapabilityMajor) fail("that attribute is not emulated");
  cudaDeviceProp properties{};
  const cudaError_t error = cudaGetDeviceProperties(&properties, ordinal);
  *value = properties.major;
  return error;
}

cudaError_t cudaPointerGetAttributes(cudaPointerAttributes* attributes, const void* pointer) {
  *attributes = {};
  if (const auto allocation = find_allocation(pointer)) {
    attributes->type = allocation->is_pinned ? cudaMemoryTypeHost : cudaMemoryTypeDevice;
    attributes->device = static_cast<int>(
        std::ranges::find(visible_gpus(), allocation->gpu, &Gpu::number) - visible_gpus().begin());
  }
  return noted(current_error());
}

cudaError_t cudaMemGetInfo(size_t* free, size_t* total) {
  if (current_error() != cudaSuccess) return noted(current_error());
  *free = free_bytes(current_gpu().number());
  *total = total_bytes();
  return cudaSuccess;
}

cudaError_t cudaMalloc(void** pointer, size_t bytes) {
  return allocate_for_host(pointer, bytes, false);
}

cudaError_t cudaHostAlloc(void** pointer, size_t bytes, unsigned flags) {
  constexpr unsigned kFlags =
      cudaHostAllocPortable | cudaHostAllocMapped | cudaHostAllocWriteCombined;
  if ((flags & ~kFlags) != 0) return noted(cudaErrorInvalidValue);
  return allocate_for_host(pointer, bytes, true);
}

cudaError_t cudaFree(void* pointer) { return free_for_host(pointer, false); }
cudaError_t cudaFreeHost(void* pointer) { return free_for_host(pointer, true); }

cudaError_t cudaMemcpyAsync(void* to, const void* from, size_t bytes, cudaMemcpyKind kind,
                            cudaStream_t handle) {
  const auto [gpu, stream] = stream_of(handle);
  if (kind != cudaMemcpyDefault) fail("only cudaMemcpyDefault is emulated");
  if (gpu->error() != cudaSuccess || bytes == 0) return noted(gpu->error());
  const CopyEnd target(to, bytes), source(from, bytes);
  if (!target.fits || !source.fits) return noted(cudaErrorInvalidValue);
  const cuda::Operand written{to, static_cast<int64_t>(bytes), true};
  const cuda::Operand read{from, written.bytes, false};
  if (clash(written, read)) fail("the two ends of cudaMemcpyAsync overlap");

  if (target.is_on_device && !source.allocation) {
    require_no_capture({gpu, stream}, "a copy from pageable memory");
    // The caller may change pageable memory as soon as the call returns.
    auto run = [target, staged = std::string(static_cast<const char*>(from), bytes)] {
      std::memcpy(target.contents, staged.data(), staged.size());
    };
    submit({gpu, stream}, {"cudaMemcpyAsync", {written}, std::move(run)});
    return cudaSuccess;
  }
  const auto run = [=] { std::memcpy(target.contents, source.contents, bytes); };
  const Clock end = submit({gpu, stream}, {"cudaMemcpyAsync", {written, read}, run});
  const bool is_asynchronous = target.is_on_device || (source.is_on_device && target.allocation);
  return is_asynchronous ? cudaSuccess : host_wait(*gpu, end);
}

cudaError_t cudaMemsetAsync(void* to, int value, size_t bytes, cudaStream_t handle) {
  const auto [gpu, stream] = stream_of(handle);
  if (gpu->error() != cudaSuccess || bytes == 0) return noted(gpu->error());
  const CopyEnd target(to, bytes);
  if (!target.allocation || !target.fits) return noted(cudaErrorInvalidValue);
  const auto run = [=] { std::memset(target.contents, value, bytes); };
  submit({gpu, stream}, {"cudaMemsetAsync", {{to, static_cast<int64_t>(bytes), true}}, run});
  return cudaSuccess;
}

}  // extern "C"
// NOLINTEND(readability-identifier-naming, readability-inconsistent-declaration-parameter-name)

}  // namespace braid::emulator
