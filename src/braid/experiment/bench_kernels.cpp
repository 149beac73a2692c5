#include "braid/experiment/bench_kernels.h"

#include "braid/device/stream.h"
#include "braid/experiment/timing.h"
#include "braid/kernels/roofline.h"
#include "braid/kernels/threads.h"

namespace braid::experiment {
namespace {

using kernels::CopyMethod;

constexpr int kLeastRounds = 7;

KernelTiming measure(std::string op, const Work& work, const std::function<void()>& kernel,
                     double least_seconds) {
  RandomTensors tensors;
  const int64_t half = round_up(work.bytes / 2, kAlignment);
  const Address from = tensors.workspace(half);
  const Address to = tensors.workspace(half);
  const auto copy = [=](CopyMethod method) {
    return [=] { kernels::copy_bytes(from, to, half, method); };
  };
  // One copy must not warm the cache for the next, as nothing does for the kernel.
  const std::vector<double> tries =
      time_in_turn({kernel, copy(CopyMethod::Memcpy), kernel, copy(CopyMethod::Vectors), kernel,
                    copy(CopyMethod::VectorsPastCache)},
                   3, least_seconds / 4);
  CopyMethod fastest = tries[1] < tries[3] ? CopyMethod::Memcpy : CopyMethod::Vectors;
  if (tries[5] < std::min(tries[1], tries[3])) fastest = CopyMethod::VectorsPastCache;

  double flops = 0;
  const auto arithmetic = [&] { flops = kernels::multiply_and_add(std::max(work.flops, 1e8)); };
  const std::vector<double> seconds =
      time_in_turn({kernel, copy(fastest), arithmetic}, kLeastRounds, least_seconds);
  return {std::move(op), work, seconds[0], static_cast<double>(2 * half) / seconds[1],
          flops / seconds[2]};
}

}  // namespace

void bench_kernels(const MhcShape& shape, int threads, double least_seconds,
                   const std::function<void(const KernelTiming&)>& report) {
  const std::vector<std::pair<std::string, MhcOperator>> operators{
      {"pre", MhcOperator::Pre}, {"post", MhcOperator::Post}, {"shifted", MhcOperator::Shifted}};
  Stream().call([&] {
    kernels::use_threads(threads);
    for (const auto& [name, op] : operators) {
      MhcProblem problem(op, shape);
      const KernelTiming forward = measure(
          name, problem.forward_work(), [&] { problem.forward(); }, least_seconds);
      const KernelTiming backward = measure(
          name + "_backward", problem.backward_work(), [&] { problem.backward(); }, least_seconds);
      problem.check();
      report(forward);
      report(backward);
    }
  });
}

}  // namespace braid::experiment
