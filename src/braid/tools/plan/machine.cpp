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
// One core copies twice, between the ranks of a node.
constexpr Machine::Interconnect kUsualSharedMemory{5e9, 2e-5, true};
// The shares of their peaks that a preset's matmuls and links are taken to reach.
constexpr double kMatmulShare = 0.65;
constexpr double kLinkShare = 0.8;
/// The seconds to post a message to one more peer.
constexpr double kPost = 1e-6;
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
      seconds_.push_back(now_seconds() - start);
    }
  }

  Stream& stream() const { return tensors_.stream(); }

  /// A run sees the machine's usual speed, and neither its best moment nor a brief disturbance.
  double median_seconds() {
    std::ranges::sort(seconds_);
    return seconds_[seconds_.size() / 2];
  }

 private:
  std::vector<double> seconds_;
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
  const double end = now_seconds() + kMeasuringSeconds;
  for (MatmulSample& sample : samples) sample.stream().launch([&] { sample.repeat_until(end); });
  double seconds = 0;
  for (MatmulSample& sample : samples) {
    sample.stream().synchronize();
    seconds += sample.median_seconds() / static_cast<double>(samples.size());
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

// Along a tree, a part goes to each other node once. More than 16 nodes form clusters.
double Machine::sending(const parallel::DeviceMesh& mesh, parallel::GroupKind kind, Pattern pattern,
                        double bytes) const {
  const double ranks = mesh.process_group(kind, 0).size;
  if (pattern == Pattern::Neighbour || ranks == 1) return bytes / link(mesh, kind).bytes_per_s;
  double nodes = 1;
  if (!mesh.stays_in_node(kind, ranks_per_node))
    nodes = std::max(2.0, ranks / mesh.members_in_node(kind, ranks_per_node));
  const double far = (pattern == Pattern::Tree ? nodes - 1 : ranks - ranks / nodes) / (ranks - 1);
  const double peers =
      pattern == Pattern::AllToAll
          ? ranks
          : ranks / nodes + (nodes > comm::kMostNodesInALevel ? 2 * std::sqrt(nodes) : nodes - 1);
  return (peers - 1) * kPost +
         bytes * (far / between_nodes.bytes_per_s + (1 - far) / within_node.bytes_per_s);
}

Machine describe_machine(const MachineFacts& facts, const compiler::ParallelPlan& plan) {
  const int ranks = plan.mesh().ranks();
  const bool has_one_node = ranks <= facts.ranks_per_node;
  Machine machine{.ranks_per_node = facts.ranks_per_node};
  const Config& config = plan.config();
  Machine::Interconnect network = kUsualNetwork;
  if (const GpuNode* node = facts.preset) {
    if (!config.uses_gpus())
      throw InputError("--machine {} has GPUs, so it needs train.device = cuda", node->name);
    machine.peak_flops_per_s =
        config.model.dtype == DType::BF16 ? node->bf16_flops_per_s : node->f32_flops_per_s;
    machine.flops_per_s = facts.flops_per_s.value_or(kMatmulShare * machine.peak_flops_per_s);
    machine.within_node = {kLinkShare * node->nvlink_bytes_per_s, kUsualGpuLink.latency};
    network.bytes_per_s = kLinkShare * node->nic_bytes_per_s;
  } else if (config.uses_gpus()) {
    machine.flops_per_s =
        facts.flops_per_s.value_or(kUsualGpuBytesPerS * config.target().flops_per_byte);
    machine.within_node = kUsualGpuLink;
  } else if (facts.flops_per_s) {
    machine.flops_per_s = *facts.flops_per_s;
    machine.within_node = kUsualSharedMemory;
  } else {
    machine.flops_per_s = measure_flops(plan, std::min<int64_t>(ranks, facts.ranks_per_node));
    machine.within_node = measure_link();
  }
  const Machine::Interconnect otherwise = has_one_node ? machine.within_node : network;
  machine.between_nodes = {facts.bytes_per_s.value_or(otherwise.bytes_per_s),
                           facts.latency.value_or(otherwise.latency),
                           otherwise.uses_compute_core && !facts.bytes_per_s};
  // Ranks of one node could use the network too.
  if (has_one_node || machine.between_nodes.bytes_per_s > machine.within_node.bytes_per_s)
    machine.within_node = machine.between_nodes;
  if (facts.node_bytes_per_s) machine.within_node.bytes_per_s = *facts.node_bytes_per_s;
  machine.peak_flops_per_s = std::max(machine.peak_flops_per_s, machine.flops_per_s);
  machine.is_measured = !config.uses_gpus() && has_one_node && !facts.flops_per_s &&
                        !facts.bytes_per_s && !facts.latency && !facts.node_bytes_per_s &&
                        ranks * config.train.threads <= cluster::threads_when_shared(1);
  return machine;
}

}  // namespace braid::plan
