#pragma once

#include "braid/ops/experts/rows.h"
#include "braid/ops/experts/weighted_activation.h"

namespace braid::ops {

/// Runs a rank's experts, each on just the rows that are routed to it.
class GroupedMlp {
 public:
  using View = kernels::View;

  struct Inputs {
    View x;          ///< [rows, hidden].
    View weights;    ///< [rows, at least the experts], in f32, and 0 where a row is not routed.
    Views matrices;  ///< Each expert's gate, up and down.
    /// The forward pass saves the gate and up projections here as far as they fit, and the backward
    /// pass recomputes the rest.
    View saved_gate{}, saved_up{};
  };
  struct Gradients {
    View x, weights;
    kernels::Write x_write;
    Views matrices;                 ///< Absent for a frozen one.
    std::vector<bool> accumulates;  ///< For each matrix.
  };

  /// Lays out a workspace for inputs like these, or with fewer rows. The kernels' own workspace
  /// follows it, so nothing else may come from `allocator` afterwards.
  GroupedMlp(const Activate& activate, const Inputs& largest, Pass pass,
             kernels::WorkspaceAllocator& allocator);
  int64_t kernel_workspace_bytes(const Target& target) const;

  /// y = the sum over the experts of weight * down(f(gate x) * up x).
  void forward(const kernels::Kernels& kernels, const Inputs& in, const View& y) const;
  void backward(const kernels::Kernels& kernels, const Inputs& in, const View& dy,
                const Gradients& gradients) const;

 private:
  /// Rows of one expert that go through the matmuls together.
  struct Chunk {
    int64_t expert;
    View rows;
    View x, y;  ///< Zeros pad these to a round number of rows. y also serves for dy and dx.
    WeightedActivation::Operands inner;
    bool is_saved;
  };

  std::vector<Chunk> list_chunks(const kernels::Kernels& kernels, const Inputs& in) const;
  void project_up(const kernels::Kernels& kernels, const Inputs& in, const Chunk& chunk) const;

  Pass pass_;
  int64_t width_;  // This tensor-parallel rank's share of an expert's intermediate size.
  WeightedActivation activation_;
  RowSum sum_;
  View lists_, counts_, x_, y_;
  WeightedActivation::Operands inner_;
  Address kernel_workspace_{};
};

}  // namespace braid::ops
