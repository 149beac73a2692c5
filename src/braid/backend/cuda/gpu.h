#pragma once

#include <cuda_runtime_api.h>

#include "braid/backend/cuda/gpu_stream.h"
#include "braid/device/device.h"

namespace braid::cuda {

class Gpu final : public Device {
 public:
  /// Opens the visible GPU number `local_rank`, modulo the count of GPUs.
  explicit Gpu(int local_rank);

  int ordinal() const { return ordinal_; }
  int multiprocessors() const { return properties_.multiProcessorCount; }
  std::string uuid() const;
  std::string pci_bus_id() const;

  std::string name() const override { return properties_.name; }
  int64_t alignment() const override;
  std::string describe_room() const override;

  std::optional<Address> allocate(int64_t bytes) override;
  void free(Address address, int64_t bytes) override;
  std::optional<Address> allocate_pinned(int64_t bytes) override;
  void free_pinned(Address address, int64_t bytes) override;

  std::unique_ptr<Stream> make_stream() override;

 private:
  void copy_in(std::span<const std::byte> host, Address to) override;
  void copy_out(Address from, std::span<std::byte> host) override;

  int ordinal_;
  cudaDeviceProp properties_{};
  std::optional<GpuStream> copies_;
};

}  // namespace braid::cuda
