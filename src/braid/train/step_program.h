#pragma once

#include <string>
#include <vector>

#include "braid/executor/program.h"
#include "braid/model/parameters.h"
#include "braid/parallel/micro_batches.h"
#include "braid/train/config.h"

namespace braid::train {

/// What one rank owns of a parameter: boxes of the whole tensor, packed from element `first` on in
/// each of `weights`, `m` and `v`.
struct OwnedParameter {
  std::string name;
  Shape shape;
  model::Initializer initial;
  std::vector<Box> boxes;
  int64_t first = 0;
  graph::ValueId weights{}, m{}, v{};
};

struct StepProgram {
  /// The places in `totals`.
  enum Total : uint8_t { kLoss, kSquaredNorm, kTotals };

  executor::Program program;
  std::vector<OwnedParameter> parameters;
  graph::ValueId tokens{}, targets{};
  graph::ValueId totals{};     ///< Sums in f64, over all ranks after an update or an evaluation.
  int64_t micro_batch = 0;     ///< The most sequences in one forward pass.
  int64_t rounds = 0;          ///< The micro-batches that `tokens` and `targets` have room for.
  double flops_per_token = 0;  ///< Of the matrix products, forward and backward.

  passes::Recompute recompute{};

  int64_t parameter_count() const;
};

/// Builds the model, its backward pass and its update, and compiles them for one rank. It needs no
/// other rank, and allocates no tensor.
StepProgram build_step_program(const Config& config, parallel::DataRank place,
                               passes::Recompute recompute = passes::Recompute::None);

}  // namespace braid::train
