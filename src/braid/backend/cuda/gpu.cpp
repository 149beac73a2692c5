#include "braid/backend/cuda/gpu.h"

#include <fmt/ranges.h>

#include <cstdlib>
#include <mutex>

#include "braid/backend/cuda/tiling/workspaces.h"
#include "braid/base/error.h"
#include "braid/base/units.h"

namespace braid::cuda {
namespace {

int count_gpus() {
  check_driver();
  int count = 0;
  const cudaError_t status = cudaGetDeviceCount(&count);
  if (status != cudaSuccess && status != cudaErrorNoDevice)
    throw InputError("CUDA cannot start: {}", cudaGetErrorString(status));
  if (count > 0) return count;
  const char* visible = std::getenv("CUDA_VISIBLE_DEVICES");
  throw InputError("no GPU is visible{}; under Slurm, ask for --gpus-per-task=1",
                   visible == nullptr ? "" : fmt::format(" with CUDA_VISIBLE_DEVICES={}", visible));
}

/// The allocation's address, or nothing if memory ran out, in which case CUDA's error is cleared.
std::optional<Address> allocated(cudaError_t status, void* const& memory) {
  if (status == cudaErrorMemoryAllocation) {
    cudaGetLastError();
    return std::nullopt;
  }
  check(status, "allocate memory");
  return address_of(memory);
}

}  // namespace

Gpu::Gpu(int local_rank) : ordinal_(local_rank % count_gpus()) {
  check(cudaGetDeviceProperties(&properties_, ordinal_), "describe itself");
  check_capability(ordinal_);
  use_gpu(ordinal_);
  // A thread that waits shares its core with those that communicate and save.
  check(cudaSetDeviceFlags(cudaDeviceScheduleYield), "be opened");
  copies_.emplace(ordinal_, GpuStream::Priority::Usual);
}

std::string Gpu::uuid() const {
  const std::span bytes(reinterpret_cast<const uint8_t*>(properties_.uuid.bytes),
                        sizeof(properties_.uuid.bytes));
  return fmt::format("{:02x}", fmt::join(bytes, ""));
}

std::string Gpu::pci_bus_id() const {
  return fmt::format("{:04x}:{:02x}:{:02x}.0", properties_.pciDomainID, properties_.pciBusID,
                     properties_.pciDeviceID);
}

int64_t Gpu::alignment() const { return kGpuAlignment; }

std::string Gpu::describe_room() const {
  size_t left = 0;
  size_t total = 0;
  use_gpu(ordinal_);
  check(cudaMemGetInfo(&left, &total), "count its memory");
  return fmt::format("; the GPU has {} left of {}", format_bytes(static_cast<int64_t>(left)),
                     format_bytes(static_cast<int64_t>(total)));
}

// An empty allocation still has an address of its own.
std::optional<Address> Gpu::allocate(int64_t bytes) {
  use_gpu(ordinal_);
  void* memory = nullptr;
  return allocated(cudaMalloc(&memory, std::max<int64_t>(bytes, 1)), memory);
}

// Destructors call this, so a GPU that has failed is left to whoever waits for it.
void Gpu::free(Address address, int64_t /*bytes*/) {
  cudaSetDevice(ordinal_);
  const std::lock_guard lock(capture_mutex(ordinal_));
  cudaFree(pointer(address));
}

// With unified addressing, which every supported GPU has, kernels reach pinned memory by its host
// address.
std::optional<Address> Gpu::allocate_pinned(int64_t bytes) {
  use_gpu(ordinal_);
  void* memory = nullptr;
  return allocated(cudaHostAlloc(&memory, std::max<int64_t>(bytes, 1), cudaHostAllocDefault),
                   memory);
}

void Gpu::free_pinned(Address address, int64_t /*bytes*/) {
  cudaSetDevice(ordinal_);
  const std::lock_guard lock(capture_mutex(ordinal_));
  cudaFreeHost(pointer(address));
}

std::unique_ptr<Stream> Gpu::make_stream() {
  return std::make_unique<GpuStream>(ordinal_, GpuStream::Priority::Usual);
}

void Gpu::copy_in(std::span<const std::byte> host, Address to) {
  copies_->copy(address_of(host.data()), to, std::ssize(host));
  copies_->synchronize();
}

void Gpu::copy_out(Address from, std::span<std::byte> host) {
  copies_->copy(from, address_of(host.data()), std::ssize(host));
  copies_->synchronize();
}

}  // namespace braid::cuda
