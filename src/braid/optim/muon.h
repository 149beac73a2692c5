#pragma once

#include "braid/graph/graph.h"
#include "braid/optim/weight_group.h"

// Muon, as torch.optim.Muon has it with match_rms_adamw, in three ops. The first and the last work
// on any pieces of the matrices, and the second on whole ones. Pieces pass between them packed.

namespace braid::optim {

struct MatrixSize {
  int64_t rows = 0, columns = 0;
};

/// The FLOPs of orthogonalising a matrix.
int64_t newton_schulz_flops(MatrixSize size);

/// A run of one matrix's elements in one of several flat tensors.
struct ShardPiece {
  size_t shard;
  Range elements;
  int64_t packed;  ///< Where the piece starts among the packed ones.
  MatrixSize matrix;
  WeightGroup group;
};

/// A matrix, as boxes that cover it, each with its start among the packed pieces.
struct PackedMatrix {
  MatrixSize size;
  std::vector<std::pair<Box, int64_t>> boxes;
};

/// Updates the `momenta` with the clipped `gradients`, and packs each piece's Nesterov direction.
void muon_directions(const std::vector<ShardPiece>& pieces, const graph::Tensors& gradients,
                     const graph::Tensors& momenta, graph::Tensor squared_norm, double clip,
                     graph::Tensor directions);

/// Returns the `directions` with each matrix orthogonalised, in their dtype. The op has room for
/// those of all ranks, and a matrix without boxes is another rank's.
graph::Tensor orthogonalize(const std::vector<PackedMatrix>& matrices, graph::Tensor directions);

/// Decays the `weights`, and moves them against the orthogonalised `directions`.
void muon_step(const std::vector<ShardPiece>& pieces, graph::Tensor directions,
               const graph::Tensors& weights);

}  // namespace braid::optim
