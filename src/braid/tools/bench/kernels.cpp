#include "braid/tools/bench/kernels.h"

#include "braid/tools/bench/roofline_probe.h"
#include "braid/tools/bench/timing.h"

namespace braid::bench {
namespace {

constexpr int kLeastRounds = 7;

KernelTiming measure(std::string op, const OperatorWork& work, const std::function<void()>& kernel,
                     RandomTensors& tensors, DType dtype, double least_seconds) {
  const std::vector<RooflineProbe> copies = ways_to_copy(tensors, work.bytes);
  // One copy must not warm the cache for the next, as nothing does for the kernel.
  std::vector<std::function<void()>> works;
  for (const RooflineProbe& copy : copies) works.insert(works.end(), {kernel, copy.launch});
  const std::vector<double> tries = time_in_turn(works, 3, least_seconds / 4, &tensors.stream());
  size_t fastest = 0;
  for (size_t i = 1; i < copies.size(); ++i) {
    if (tries[2 * i + 1] < tries[2 * fastest + 1]) fastest = i;
  }

  const RooflineProbe arithmetic = peak_arithmetic(tensors, dtype, std::max(work.flops, 1e8));
  const std::vector<double> seconds =
      time_in_turn({kernel, copies[fastest].launch, arithmetic.launch}, kLeastRounds, least_seconds,
                   &tensors.stream());
  return {std::move(op), work, seconds[0], copies[fastest].amount / seconds[1],
          arithmetic.amount / seconds[2]};
}

}  // namespace

void bench_kernels(const MhcOperators& operators, const MhcShape& shape, backend::Backend& backend,
                   const kernels::Target& target, double least_seconds,
                   const std::function<void(const KernelTiming&)>& report) {
  backend.tuner().set_timing(true);
  for (const auto& [name, op] : operators) {
    RandomTensors tensors(backend, target);
    MhcProblem problem(op, shape, tensors);
    const KernelTiming forward = measure(
        name, problem.forward_work(), [&] { problem.forward(); }, tensors, shape.dtype,
        least_seconds);
    const KernelTiming backward = measure(
        name + "_backward", problem.backward_work(), [&] { problem.backward(); }, tensors,
        shape.dtype, least_seconds);
    problem.check();
    report(forward);
    report(backward);
  }
}

}  // namespace braid::bench
