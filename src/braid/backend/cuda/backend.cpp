// The entry point of libbraid_cuda.so, and the Backend that it returns.

#include "braid/backend/backend.h"

#include "braid/backend/cuda/gpu.h"
#include "braid/backend/cuda/kernels/kernels.h"
#include "braid/backend/cuda/matmuls.h"
#include "braid/backend/cuda/nccl_collectives.h"
#include "braid/base/error.h"

namespace braid::cuda {
namespace {

constexpr Kernels kKernels{BRAID_KERNELS(BRAID_ENTRY)};

class Backend final : public backend::Backend {
 public:
  explicit Backend(int local_rank)
      : gpu_(local_rank),
        tuner_(fmt::format("{}, {} multiprocessors, cuBLASLt {}", gpu_.name(),
                           gpu_.multiprocessors(), cublas_version())) {}

  Device& device() override { return gpu_; }
  const Kernels& kernels() const override { return kKernels; }
  std::unique_ptr<Stream> make_compute_stream(int /*threads*/) override {
    return std::make_unique<GpuStream>(gpu_.ordinal(), GpuStream::Priority::Usual, &tuner_);
  }
  Tuner& tuner() override { return tuner_; }

  std::string gpu_id() const override { return gpu_.uuid(); }
  std::string pci_bus_id() const override { return gpu_.pci_bus_id(); }
  std::string nccl_obstacle() const override {
    if constexpr (BRAID_HAS_NCCL != 0) return unfit_nccl_version();
    return "this Braid was built without NCCL";
  }
  std::unique_ptr<comm::Collectives> connect_nccl(const backend::NcclGroup& group) override {
    if constexpr (BRAID_HAS_NCCL != 0) return nccl_collectives(gpu_, group);
    throw Error(nccl_obstacle());
  }

 private:
  Gpu gpu_;
  Tuner tuner_;
};

}  // namespace
}  // namespace braid::cuda

braid::backend::Backend* braid_open_cuda(int local_rank) {
  return new braid::cuda::Backend(local_rank);
}
