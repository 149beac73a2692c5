#pragma once

#include "braid/backend/cuda/kernels/attention/flash_attention.h"

// The arithmetic between attention's matmuls, on matrices that are spread over a warp's registers.
// A Matrix gives a lane elements (i, j), for i below kRows and j below kInRow, which lie in
// `row(i)` and `column(j)`, or for another lane in `row(i, lane)` and `column(j, lane)`. Each row
// is shared by kLanesInRow neighbouring lanes.

namespace braid::cuda::attention {

/// Calls `visit(i, j)` for each of a lane's elements.
template <class Matrix, class Visit>
BRAID_DEVICE void for_elements(const Matrix& /*matrix*/, const Visit& visit) {
  BRAID_UNROLL
  for (int j = 0; j < Matrix::kInRow; ++j) {
    BRAID_UNROLL
    for (int i = 0; i < Matrix::kRows; ++i) visit(i, j);
  }
}

template <class Matrix>
BRAID_DEVICE void multiply(Matrix& matrix, float factor) {
  for_elements(matrix, [&](int i, int j) { matrix(i, j) *= factor; });
}

/// Gives no weight to the keys after a query, and to those before `first_key(query)`. The rows are
/// the queries. Counted from the lane's first element, its rows and columns are constants, which
/// take no registers.
template <class Matrix, class FirstKey>
BRAID_DEVICE void mask(Matrix& dots, const TokenTile& queries, const TokenTile& keys,
                       const Horizon& horizon, const FirstKey& first_key) {
  const TokenTile columns = keys.from(Matrix::column(0));
  if (keys.position < horizon.of_last) {
    BRAID_UNROLL
    for (int i = 0; i < Matrix::kRows; ++i) {
      const int hidden = first_key(Matrix::row(i)) - columns.position;
      BRAID_UNROLL
      for (int j = 0; j < Matrix::kInRow; ++j) {
        if (Matrix::column(j, 0) < hidden) dots(i, j) = -INFINITY;
      }
    }
  }
  if (sees_all(queries, keys, Matrix::kInRow * Matrix::kLanesInRow)) return;
  const TokenTile rows = queries.from(Matrix::row(0));
  for_elements(dots, [&](int i, int j) {
    if (!sees(rows, Matrix::row(i, 0), columns, Matrix::column(j, 0))) dots(i, j) = -INFINITY;
  });
}

/// Masks as `mask` does, in a matrix whose rows are the keys.
template <class Matrix, class FirstKey>
BRAID_DEVICE void mask_transposed(Matrix& dots, const TokenTile& queries, const TokenTile& keys,
                                  const Horizon& horizon, const FirstKey& first_key) {
  const TokenTile rows = keys.from(Matrix::row(0));
  if (keys.position < horizon.of_last) {
    int hidden = 0;
    for_elements(dots, [&](int i, int j) {
      if (i == 0) hidden = first_key(Matrix::column(j)) - rows.position;
      if (Matrix::row(i, 0) < hidden) dots(i, j) = -INFINITY;
    });
  }
  if (sees_all(queries, keys, Matrix::kRows * kWarpSize / Matrix::kLanesInRow)) return;
  const TokenTile columns = queries.from(Matrix::column(0));
  for_elements(dots, [&](int i, int j) {
    if (!sees(columns, Matrix::column(j, 0), rows, Matrix::row(i, 0))) dots(i, j) = -INFINITY;
  });
}

/// A softmax for each row of a Result, taken over one tile of keys after another, in base 2.
template <class Result>
class OnlineSoftmax {
 public:
  BRAID_DEVICE explicit OnlineSoftmax(float scale) : scale_(scale * kLog2E) {
    BRAID_UNROLL
    for (int i = 0; i < Result::kRows; ++i) maxima_[i] = kLowestMax;
  }

  /// Turns dot products into weights, and shrinks `y` as far as the running maxima have risen. A
  /// NaN never becomes a maximum, but it becomes a weight.
  template <class Matrix>
  BRAID_DEVICE void weigh(Matrix& dots, Result& y) {
    float shrinks[Result::kRows];
    bool has_risen = false;
    BRAID_UNROLL
    for (int i = 0; i < Result::kRows; ++i) {
      float largest = dots(i, 0);
      BRAID_UNROLL
      for (int j = 1; j < Matrix::kInRow; ++j) largest = fmaxf(largest, dots(i, j));
      const float row_max = fmaxf(maxima_[i], warp_max<Result::kLanesInRow>(largest) * scale_);
      shrinks[i] = fast_exp2(maxima_[i] - row_max);
      maxima_[i] = row_max;
      sums_[i] *= shrinks[i];
      BRAID_UNROLL
      for (int j = 0; j < Matrix::kInRow; ++j) {
        dots(i, j) = fast_exp2(fmaf(dots(i, j), scale_, -row_max));
        sums_[i] += dots(i, j);
      }
      has_risen = has_risen || shrinks[i] < 1;
    }
    // Besides saving work, the branch has the sums taken before the next matmul needs registers.
    if (ballot(has_risen) != 0) for_elements(y, [&](int i, int j) { y(i, j) *= shrinks[i]; });
  }

  /// Divides `y` by the sums of the weights, and calls `note(row, logsumexp)` in one lane of each
  /// row.
  template <class Note>
  BRAID_DEVICE void finish(Result& y, const Note& note) const {
    BRAID_UNROLL
    for (int i = 0; i < Result::kRows; ++i) {
      const float sum = warp_sum<Result::kLanesInRow>(sums_[i]);
      const float factor = fast_reciprocal(sum);
      BRAID_UNROLL
      for (int j = 0; j < Result::kInRow; ++j) y(i, j) *= factor;
      if (lane_index() % Result::kLanesInRow == 0) {
        note(Result::row(i), (maxima_[i] + log2f(sum)) * kLn2);
      }
    }
  }

 private:
  /// The first maximum is finite, so that a tile whose keys are all hidden changes nothing.
  static constexpr float kLowestMax = -3e38F;
  static constexpr float kLn2 = 0.6931471805599453F;

  float scale_;
  float maxima_[Result::kRows];
  float sums_[Result::kRows] = {};  // The weights' sums over the lane's own columns.
};

/// The weight that the forward pass gave to a dot product.
BRAID_DEVICE float weight_of(float dot, float scale, const QuerySummary& query) {
  return fast_exp2(fmaf(dot, scale * kLog2E, -query.log2sumexp));
}

}  // namespace braid::cuda::attention
