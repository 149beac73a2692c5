#include "cuda/gpu.h"

#include "braid/check/compare.h"

namespace braid::test {
namespace {

using backend::DeviceKind;

struct OpenedDevice {
  explicit OpenedDevice(DeviceKind kind)
      : opened(backend::open(kind)),
        stream(opened->make_compute_stream(1)),
        runner(*opened, backend::target_of(kind, DType::F32, 1), *stream) {}

  std::unique_ptr<backend::Backend> opened;
  std::unique_ptr<Stream> stream;
  check::CaseRunner runner;
};

}  // namespace

emulator::Counts on_gpu(const std::function<void(Trial&)>& work, int64_t sampled_blocks,
                        size_t candidate) {
  OpenedDevice gpu(DeviceKind::CudaEmulated);
  emulator::take_counts();
  emulator::sample_blocks(sampled_blocks);
  emulator::count_accesses(true);
  gpu.runner.run(work, candidate);
  emulator::sample_blocks(0);
  emulator::count_accesses(false);
  return emulator::take_counts();
}

double expect_cpus_results(const check::KernelCases& cases) {
  OpenedDevice gpu(DeviceKind::CudaEmulated);
  OpenedDevice cpu(DeviceKind::Cpu);
  EXPECT_FALSE(cases.empty());
  double worst = 0;
  for (const check::KernelCase& one : cases) {
    const check::Comparison found = compare(one, gpu.runner, cpu.runner, /*repeats=*/false);
    EXPECT_EQ(found.fault, "") << one.kernel << ", " << one.variant;
    worst = std::max(worst, found.share_of_tolerance);
  }
  return worst;
}

}  // namespace braid::test
