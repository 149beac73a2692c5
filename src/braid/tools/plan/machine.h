#pragma once

#include <optional>

#include "braid/compiler/parallel_plan.h"

namespace braid::plan {

/// The speeds that a forecast rests on.
struct Machine {
  struct Interconnect {
    double bytes_per_s = 0;          ///< The rate at which one rank sends.
    double latency = 0;              ///< In seconds.
    bool uses_compute_core = false;  ///< A core that would compute copies the bytes.
  };

  double flops_per_s = 0;  ///< The rate of one rank's matmuls.
  int64_t ranks_per_node = 1;
  Interconnect within_node, between_nodes;
  bool is_measured = false;  ///< Every speed that the job depends on was measured here.

  double peak_flops_per_s = 0;  ///< What MFU counts against: a GPU's peak, or else the matmul rate.

  const Interconnect& link(const parallel::DeviceMesh& mesh, parallel::GroupKind kind) const {
    return mesh.stays_in_node(kind, ranks_per_node) ? within_node : between_nodes;
  }

  enum class Pattern : uint8_t { Tree, AllToAll, Neighbour };
  /// The seconds in which a rank sends `bytes` to its group, apart from the latency.
  double sending(const parallel::DeviceMesh& mesh, parallel::GroupKind kind, Pattern pattern,
                 double bytes) const;
};

/// A common node of eight GPUs, each with a NIC. The figures are NVIDIA's, for one GPU.
struct GpuNode {
  std::string_view name;
  double bf16_flops_per_s, f32_flops_per_s;
  double nvlink_bytes_per_s, nic_bytes_per_s;  ///< In one direction.
  int64_t memory_limit_gib;                    ///< Its memory, less room for CUDA and NCCL.

  static constexpr int kGpus = 8;
};

constexpr std::array<GpuNode, 4> kGpuNodes{{{"a100", 312e12, 19.5e12, 300e9, 25e9, 74},
                                            {"h100", 989e12, 67e12, 450e9, 50e9, 74},
                                            {"h200", 989e12, 67e12, 450e9, 50e9, 133},
                                            {"b200", 2250e12, 75e12, 900e9, 50e9, 170}}};

/// What a user says of the machine.
struct MachineFacts {
  int64_t ranks_per_node = 1;
  std::optional<double> flops_per_s, bytes_per_s, latency;
  std::optional<double> node_bytes_per_s;
  const GpuNode* preset = nullptr;  ///< Gives what the other fields do not.
};

/// Measures this machine, for a fraction of a second, unless a compute rate is given or the job is
/// for GPUs. A given link is the one between nodes, or every link if the job has only one node.
Machine describe_machine(const MachineFacts& facts, const compiler::ParallelPlan& plan);

}  // namespace braid::plan
