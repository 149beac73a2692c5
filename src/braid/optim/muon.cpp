#include "braid/optim/muon.h"

#include <algorithm>
#include <cmath>

#include "braid/ops/common.h"

namespace braid::optim {
namespace {

using graph::Launch;
using graph::Views;
using kernels::View;
using kernels::Write;

constexpr float kMomentum = 0.95F;
constexpr int64_t kIterations = 5;
constexpr float kLinear = 3.4445F, kCubic = -4.7750F, kQuintic = 2.0315F;
constexpr double kLeastNorm = 1e-7;

/// The Newton-Schulz iteration for one matrix, in a workspace. With G the smaller of X X' and X' X,
/// each step multiplies X by a + b G + c G^2, which brings its singular values nearer to 1.
class NewtonSchulz {
 public:
  NewtonSchulz(MatrixSize size, DType dtype, kernels::WorkspaceAllocator& allocator) {
    const int64_t side = std::min(size.rows, size.columns);
    x_ = allocator.matrix(dtype, size.rows, size.columns);
    wide_x_ = allocator.matrix(DType::F32, size.rows, size.columns);
    gram_ = allocator.matrix(dtype, side, side);
    wide_gram_ = allocator.matrix(DType::F32, side, side);
    squared_norm_ = allocator.matrix(DType::F64, 1, 1);
    scratch_ = allocator.bytes(0);
  }

  int64_t scratch_bytes(const kernels::Workspaces& of) const {
    return std::max({of.add_to_total_workspace(wide_x_), of.matmul_workspace(x_, x_, gram_),
                     of.matmul_workspace(gram_, gram_, wide_gram_),
                     of.matmul_workspace(gram_, x_, wide_x_),
                     of.matmul_workspace(x_, gram_, wide_x_)});
  }

  void run(const kernels::Kernels& kernels, const PackedMatrix& matrix, const View& from,
           const View& to) const {
    const auto packed = [](const View& all, const Box& box, int64_t first) {
      return View{all.slice({first, first}).address, all.dtype, box.rows.size(),
                  box.columns.size()};
    };
    kernels.fill(wide_x_, 0);
    for (const auto& [box, first] : matrix.boxes)
      kernels.scatter_add_rows(packed(from, box, first), {}, box.columns, wide_x_.slice(box.rows));
    kernels.fill(squared_norm_, 0);
    kernels.add_to_total(wide_x_, kernels::Term::Square, squared_norm_, scratch_);
    kernels.normalize(wide_x_, squared_norm_, kLeastNorm, x_);
    for (int64_t i = 0; i < kIterations; ++i) iterate(kernels);
    for (const auto& [box, first] : matrix.boxes)
      kernels.gather_rows(x_.slice(box.rows), {}, box.columns, packed(to, box, first));
  }

 private:
  void iterate(const kernels::Kernels& kernels) const {
    const bool is_tall = x_.rows > x_.columns;
    kernels.matmul({x_, is_tall}, {x_, !is_tall}, gram_, Write::Overwrite, scratch_);
    kernels.matmul({gram_}, {gram_}, wide_gram_, Write::Overwrite, scratch_);
    kernels.scale_add(kQuintic, wide_gram_, kCubic, gram_);
    kernels.matmul({is_tall ? x_ : gram_}, {is_tall ? gram_ : x_}, wide_x_, Write::Overwrite,
                   scratch_);
    kernels.scale_add(1, wide_x_, kLinear, x_);
  }

  View x_, wide_x_, gram_, wide_gram_, squared_norm_;  // The wide ones are f32.
  Address scratch_{};
};

struct Orthogonalize final : graph::Op {
  std::vector<PackedMatrix> matrices;

  explicit Orthogonalize(std::vector<PackedMatrix> given) : matrices(std::move(given)) {}
  std::string_view name() const override { return "orthogonalize"; }
  std::vector<graph::InPlace> in_place() const override { return {{0, 0}}; }
  int64_t work(Views /*in*/, Views /*out*/) const override {
    int64_t flops = 0;
    for (const PackedMatrix& matrix : matrices)
      flops += matrix.boxes.empty() ? 0 : newton_schulz_flops(matrix.size);
    return flops;
  }
  int64_t workspace_bytes(Views in, Views /*out*/, const kernels::Target& target) const override {
    int64_t most = 0;
    for (const PackedMatrix& matrix : matrices) {
      kernels::WorkspaceAllocator allocator = ops::workspace_at();
      const NewtonSchulz iteration(matrix.size, in[0].dtype, allocator);
      most = std::max(most, allocator.used() + iteration.scratch_bytes(*target.workspaces));
    }
    return most;
  }
  void run(const Launch& launch) const override {
    for (const PackedMatrix& matrix : matrices) {
      if (matrix.boxes.empty()) continue;
      kernels::WorkspaceAllocator allocator = ops::workspace_at(launch.workspace);
      NewtonSchulz(matrix.size, launch.in[0].dtype, allocator)
          .run(launch.kernels, matrix, launch.in[0], launch.out[0]);
    }
  }
};

View packed_piece(const View& all, const ShardPiece& piece) {
  return all.slice(Range{0, piece.elements.size()}.shifted(piece.packed));
}

}  // namespace

int64_t newton_schulz_flops(MatrixSize size) {
  const auto [side, length] = std::minmax(size.rows, size.columns);
  return kIterations * side * side * (4 * length + 2 * side);
}

void muon_directions(const std::vector<ShardPiece>& pieces, const graph::Tensors& gradients,
                     const graph::Tensors& momenta, graph::Tensor squared_norm, double clip,
                     graph::Tensor directions) {
  const auto run = [=](const Launch& launch) {
    for (const ShardPiece& piece : pieces) {
      launch.kernels.nesterov_momentum(
          clip, kMomentum, launch.in[piece.shard].slice(piece.elements), launch.in.back(),
          launch.out[piece.shard].slice(piece.elements), packed_piece(launch.out.back(), piece));
    }
  };
  graph::Tensors inputs = gradients, outputs = momenta;
  inputs.push_back(squared_norm);
  outputs.push_back(directions);
  ops::apply(ops::LambdaOp("muon_directions", run), inputs, outputs);
}

graph::Tensor orthogonalize(const std::vector<PackedMatrix>& matrices, graph::Tensor directions) {
  return ops::apply(Orthogonalize(matrices), {directions}, {directions.like()})[0];
}

void muon_step(const std::vector<ShardPiece>& pieces, graph::Tensor directions,
               const graph::Tensors& weights) {
  const auto run = [=](const Launch& launch) {
    for (const ShardPiece& piece : pieces) {
      const double rate = piece.group.lr_scale * launch.arguments.learning_rate;
      // This gives the update about the RMS that AdamW's has, so that both take one rate.
      const double stride =
          0.2 * rate * std::sqrt(std::max(piece.matrix.rows, piece.matrix.columns));
      launch.kernels.scale_add(static_cast<float>(-stride), packed_piece(launch.in[0], piece),
                               static_cast<float>(1 - rate * piece.group.weight_decay),
                               launch.out[piece.shard].slice(piece.elements));
    }
  };
  ops::apply(ops::LambdaOp("muon_step", run), {directions}, weights);
}

}  // namespace braid::optim
