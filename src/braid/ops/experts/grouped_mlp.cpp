#include "braid/ops/experts/grouped_mlp.h"

#include <bit>

namespace braid::ops {
namespace {

using kernels::transposed;
using kernels::Write;
using Role = WeightedActivation::Role;

enum ExpertMatrix : uint8_t { kGateMatrix, kUpMatrix, kDownMatrix, kExpertMatrices };

constexpr int64_t kMostChunkRows = 2048;

/// The libraries prepare a kernel for each shape of matmul, so row counts take few values: at most
/// a sixteenth more than there are, or 7 rows.
int64_t round_rows(int64_t rows) {
  if (rows <= 1) return rows;
  const auto floor = static_cast<int64_t>(std::bit_floor(static_cast<uint64_t>(rows)));
  return round_up(rows, std::max<int64_t>(floor / 16, 8));
}

}  // namespace

GroupedMlp::GroupedMlp(const Activate& activate, const Inputs& largest, Pass pass,
                       kernels::WorkspaceAllocator& allocator)
    : pass_(pass),
      width_(largest.matrices.empty() ? 0 : largest.matrices[kGateMatrix].rows),
      activation_(activate, largest.x.dtype, std::max<int64_t>(width_, 1), pass),
      sum_(largest.x, allocator) {
  const View& x = largest.x;
  const int64_t rows = round_rows(std::min(x.rows, kMostChunkRows));
  lists_ = allocator.matrix(DType::I32, largest.weights.columns, x.rows);
  counts_ = allocator.matrix(DType::I32, largest.weights.columns, 1);
  x_ = allocator.matrix(x.dtype, rows, x.columns);
  y_ = allocator.matrix(x.dtype, rows, x.columns);
  for (size_t role = 0; role < Role::kRoles; ++role) {
    if (pass == Pass::Forward && role >= Role::kDAct && role <= Role::kDWeight) continue;
    inner_.at(role) = role == Role::kWeight || role == Role::kDWeight
                          ? allocator.matrix(DType::F32, rows, 1)
                          : allocator.matrix(x.dtype, rows, width_);
  }
  kernel_workspace_ = allocator.bytes(0);
}

int64_t GroupedMlp::kernel_workspace_bytes(const Target& target) const {
  const View& inner = inner_[Role::kGate];
  const View matrix{{}, x_.dtype, width_, x_.columns};
  const View gradient{{}, DType::F32, width_, x_.columns};
  const auto matmul = target.workspaces->matmul_workspace;
  return std::max({activation_.workspace_bytes(inner.rows, target), matmul(x_, matrix, inner),
                   matmul(inner, matrix, x_),
                   pass_ == Pass::Backward ? matmul(inner, x_, gradient) : 0});
}

std::vector<GroupedMlp::Chunk> GroupedMlp::list_chunks(const kernels::Kernels& kernels,
                                                       const Inputs& in) const {
  std::vector<Chunk> chunks;
  if (width_ == 0 || in.x.rows == 0) return chunks;
  kernels.list_routed(in.weights, lists_, counts_);
  const std::vector<int32_t> counts = download(kernels, counts_);
  const auto by_row = [&](const View& saved) {
    return View{saved.address, saved.dtype, saved.size() / width_, width_};
  };
  int64_t saved = 0;
  for (int64_t expert = 0; expert < std::ssize(in.matrices) / kExpertMatrices; ++expert) {
    for_blocks({0, counts[expert]}, kMostChunkRows, [&](Range entries) {
      const Range padded{0, round_rows(entries.size())};
      Chunk chunk{expert,
                  listed_rows(lists_, expert, entries),
                  x_.slice(padded),
                  y_.slice(padded),
                  {},
                  saved + padded.end <= by_row(in.saved_gate).rows};
      for (size_t role = 0; role < Role::kRoles; ++role)
        chunk.inner.at(role) = inner_.at(role).slice(padded);
      // The next chunk overwrites this one's padding, which is harmless: its routing weights are 0.
      if (chunk.is_saved) {
        chunk.inner[Role::kGate] = by_row(in.saved_gate).slice(padded.shifted(saved));
        chunk.inner[Role::kUp] = by_row(in.saved_up).slice(padded.shifted(saved));
        saved += entries.size();
      }
      chunks.push_back(chunk);
    });
  }
  return chunks;
}

/// Gathers the chunk's inputs, and projects them unless the forward pass saved the results.
void GroupedMlp::project_up(const kernels::Kernels& kernels, const Inputs& in,
                            const Chunk& chunk) const {
  kernels.gather_rows(in.x, chunk.rows, {0, in.x.columns}, chunk.x);
  kernels.gather_rows(in.weights, chunk.rows, {chunk.expert, chunk.expert + 1},
                      chunk.inner[Role::kWeight]);
  if (pass_ == Pass::Backward && chunk.is_saved) return;
  const Views matrices = in.matrices.subspan(chunk.expert * kExpertMatrices);
  kernels.matmul({chunk.x}, transposed(matrices[kGateMatrix]), chunk.inner[Role::kGate],
                 Write::Overwrite, kernel_workspace_);
  kernels.matmul({chunk.x}, transposed(matrices[kUpMatrix]), chunk.inner[Role::kUp],
                 Write::Overwrite, kernel_workspace_);
}

void GroupedMlp::forward(const kernels::Kernels& kernels, const Inputs& in, const View& y) const {
  sum_.run(kernels, y, Write::Overwrite, [&](const View& sum) {
    for (const Chunk& chunk : list_chunks(kernels, in)) {
      project_up(kernels, in, chunk);
      activation_.run(kernels, chunk.inner, kernel_workspace_);
      kernels.matmul({chunk.inner[Role::kAct]},
                     transposed(in.matrices[chunk.expert * kExpertMatrices + kDownMatrix]), chunk.y,
                     Write::Overwrite, kernel_workspace_);
      kernels.scatter_add_rows(chunk.y, chunk.rows, {0, y.columns}, sum);
    }
  });
}

void GroupedMlp::backward(const kernels::Kernels& kernels, const Inputs& in, const View& dy,
                          const Gradients& gradients) const {
  std::vector<bool> has_terms = gradients.accumulates;
  kernels.fill(gradients.weights, 0);
  sum_.run(kernels, gradients.x, gradients.x_write, [&](const View& dx) {
    for (const Chunk& chunk : list_chunks(kernels, in)) {
      const int64_t first = chunk.expert * kExpertMatrices;
      const auto to_input = [&](const View& d, ExpertMatrix matrix, const View& to, Write write) {
        kernels.matmul({d}, {in.matrices[first + matrix]}, to, write, kernel_workspace_);
      };
      const auto to_matrix = [&](const View& d, const View& input, ExpertMatrix matrix) {
        if (!gradients.matrices[first + matrix]) return;
        kernels.matmul(transposed(d), {input}, gradients.matrices[first + matrix],
                       has_terms[first + matrix] ? Write::Accumulate : Write::Overwrite,
                       kernel_workspace_);
        has_terms[first + matrix] = true;
      };
      project_up(kernels, in, chunk);
      kernels.gather_rows(dy, chunk.rows, {0, dy.columns}, chunk.y);
      to_input(chunk.y, kDownMatrix, chunk.inner[Role::kDAct], Write::Overwrite);
      activation_.run(kernels, chunk.inner, kernel_workspace_);
      to_matrix(chunk.y, chunk.inner[Role::kAct], kDownMatrix);
      to_matrix(chunk.inner[Role::kDGate], chunk.x, kGateMatrix);
      to_matrix(chunk.inner[Role::kDUp], chunk.x, kUpMatrix);
      to_input(chunk.inner[Role::kDGate], kGateMatrix, chunk.y, Write::Overwrite);
      to_input(chunk.inner[Role::kDUp], kUpMatrix, chunk.y, Write::Accumulate);
      kernels.scatter_add_rows(chunk.y, chunk.rows, {0, dx.columns}, dx);
      kernels.scatter_add_rows(chunk.inner[Role::kDWeight], chunk.rows,
                               {chunk.expert, chunk.expert + 1}, gradients.weights);
    }
  });
  for (size_t i = 0; i < has_terms.size(); ++i) {
    if (!has_terms[i]) kernels.fill(gradients.matrices[i], 0);
  }
}

}  // namespace braid::ops
