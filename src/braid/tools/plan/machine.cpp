#include "braid/tools/plan/machine.h"

#include <cmath>
#include <list>

#include "braid/backend/cpu/backend.h"
#include "braid/base/units.h"
#include "braid/cluster/affinity.h"
#include "braid/tools/bench/roofline_probe.h"
#include "braid/tools/bench/timing.h"

namespace braid::plan {
namespace {

using kernels::transposed;
using kernels::View;
using kernels::Write;

constexpr Machine::Interconnect kUsualNetwork{12.5e9, 1e-5};
// Round numbers for a recent GPU and for NVLink, which no measurement backs.
constexpr double kUsualGpuBytesPerS = 2e12;
constexpr Machine::Interconnect kUsualGpuLink{2e11, 1e-5};
constexpr double kUsualHandOff = 2e-5;
constexpr double kMeasuringSeconds = 0.6;

/// One rank's forward, dgrad and wgrad matmuls with an MLP's weight, cut down to be quick to time.
class MatmulSample {
 public:
  MatmulSample(const compiler::ParallelPlan& plan, int threads)
      : tensors_(cpu_, backend::target_of(backend::DeviceKind::Cpu, DType::F32, threads)) {
    const Config& config = plan.config();
    const DType dtype = config.model.dtype;
    const int64_t tokens = std::clamp<int64_t>(
        plan.arguments(0, plan.assignment().largest()).tokens.size(), 1, int64_t{512} * threads);
    const int64_t in = std::min<int64_t>(config.model.hidden, 1024);
    const model::ModelConfig& model = config.model;
    const int64_t ffn = model.has_experts(model.layers - 1) ? model.moe.ffn : model.ffn;
    const int64_t out = std::min<int64_t>(ceil_div(ffn, config.parallel.tensor), 1024);
    x_ = tensors_.normal(dtype, tokens, in, 1, true);
    dx_ = tensors_.blank(dtype, tokens, in);
    y_ = tensors_.blank(dtype, tokens, out);
    w_ = tensors_.normal(dtype, out, in, 0.02, true);
    dw_ = tensors_.normal(DType::F32, out, in, 0.02, true);
    const auto needs = tensors_.target().workspaces->matmul_workspace;
    workspace_ =
        tensors_.workspace(std::max({needs(x_, w_, y_), needs(y_, x_, dw_), needs(y_, w_, dx_)}));
  }

  /// The three matmuls' work, as executor::Program::work counts it.
  double work() const {
    const auto bytes = static_cast<double>(x_.bytes() + y_.bytes() + w_.bytes());
    return 3 * (2 * static_cast<double>(x_.size() * y_.columns) +
                tensors_.target().flops_per_byte * bytes);
  }

  void repeat_until(double end) {
    for (int round = 0; round < 3 || now_seconds() < end; ++round) {
      const double start = now_seconds();
      tensors_.kernels().matmul({x_}, transposed(w_), y_, Write::Overwrite, workspace_);
      tensors_.kernels().matmul(transposed(y_), {x_}, dw_, Write::Accumulate, workspace_);
      tensors_.kernels().matmul({y_}, {w_}, dx_, Write::Overwrite, workspace_);
      least_seconds = std::min(least_seconds, now_seconds() - start);
    }
  }

  Stream& stream() const { return tensors_.stream(); }

  double least_seconds = INFINITY;

 private:
  cpu::Backend cpu_;
  bench::RandomTensors tensors_;
  View x_, dx_, y_, w_, dw_;
  Address workspace_{};
};

/// Measures one rank's FLOP/s, with as many ranks busy as will share the CPUs and slow one another.
double measure_flops(const compiler::ParallelPlan& plan, int64_t ranks_per_node) {
  const int64_t wanted = plan.config().train.threads;
  const int64_t cpus = cluster::threads_when_shared(1);
  const int64_t threads = std::min(wanted, cpus);
  std::list<MatmulSample> samples;
  while (std::ssize(samples) < std::min(ranks_per_node, cpus / threads))
    samples.emplace_back(plan, static_cast<int>(threads));
  // Each sample counts with its own best time: a moment's disturbance says nothing of a whole run.
  const double end = now_seconds() + kMeasuringSeconds;
  for (MatmulSample& sample : samples) sample.stream().launch([&] { sample.repeat_until(end); });
  double seconds = 0;
  for (MatmulSample& sample : samples) {
    sample.stream().synchronize();
    seconds += sample.least_seconds / static_cast<double>(samples.size());
  }
  return samples.front().work() / seconds * static_cast<double>(wanted) /
         static_cast<double>(threads);
}

/// Between ranks on one machine a byte is copied twice, or copied and added, and a message passes
/// from one thread to another and back.
Machine::Interconnect measure_link() {
  constexpr int64_t kBytes = int64_t{16} << 20;
  cpu::Backend cpu;
  bench::RandomTensors tensors(cpu, backend::target_of(backend::DeviceKind::Cpu, DType::F32, 1));
  Stream& stream = tensors.stream();
  const bench::RooflineProbe copy = bench::ways_to_copy(tensors, 2 * kBytes).front();
  return {kBytes / bench::time_in_turn({copy.launch}, 3, 0, &stream)[0] / 2,
          bench::time_in_turn({[&] { stream.synchronize(); }}, 100, 0)[0], true};
}

}  // namespace

Machine describe_machine(const MachineFacts& facts, const compiler::ParallelPlan& plan) {
  const int ranks = plan.mesh().ranks();
  const bool has_one_node = ranks <= facts.ranks_per_node;
  Machine machine{.ranks_per_node = facts.ranks_per_node};
  const Config& config = plan.config();
  if (config.uses_gpus()) {
    machine.flops_per_s =
        facts.flops_per_s.value_or(kUsualGpuBytesPerS * config.target().flops_per_byte);
    machine.within_node = kUsualGpuLink;
  } else if (facts.flops_per_s) {
    machine.flops_per_s = *facts.flops_per_s;
    const double of_core = machine.flops_per_s / static_cast<double>(config.train.threads);
    machine.within_node = {of_core / config.target().flops_per_byte / 2, kUsualHandOff, true};
  } else {
    machine.flops_per_s = measure_flops(plan, std::min<int64_t>(ranks, facts.ranks_per_node));
    machine.within_node = measure_link();
  }
  const Machine::Interconnect otherwise = has_one_node ? machine.within_node : kUsualNetwork;
  machine.between_nodes = {facts.bytes_per_s.value_or(otherwise.bytes_per_s),
                           facts.latency.value_or(otherwise.latency),
                           otherwise.uses_compute_core && !facts.bytes_per_s};
  // Ranks of one node could use the network too.
  if (has_one_node || machine.between_nodes.bytes_per_s > machine.within_node.bytes_per_s)
    machine.within_node = machine.between_nodes;
  machine.is_measured = !config.uses_gpus() && has_one_node && !facts.flops_per_s &&
                        !facts.bytes_per_s && !facts.latency &&
                        ranks * config.train.threads <= cluster::threads_when_shared(1);
  return machine;
}

}  // namespace braid::plan
