#pragma once

#include <cublasLt.h>

#include <array>
#include <map>
#include <memory>
#include <string>
#include <tuple>
#include <vector>

#include "braid/kernels/matmul.h"

namespace braid::cuda {

size_t cublas_version();

/// cuBLASLt, and the algorithms that its heuristic has proposed for each matmul so far.
class Matmuls {
 public:
  Matmuls();

  /// No dimension may be empty.
  void launch(const kernels::MatmulOperand& a, const kernels::MatmulOperand& b,
              const kernels::View& c, kernels::Write write, Address workspace, cudaStream_t stream);

 private:
  template <class Handle>
  using Owned = std::unique_ptr<std::remove_pointer_t<Handle>, cublasStatus_t (*)(Handle)>;

  struct Plan {
    Owned<cublasLtMatmulDesc_t> operation;
    Owned<cublasLtMatrixLayout_t> a, b, c;
    std::string problem;
    std::vector<cublasLtMatmulAlgo_t> algorithms;
    /// By their places in the heuristic's list, which is fixed for a GPU and a version of cuBLASLt.
    std::vector<std::string> names;
  };
  /// The sizes, transpositions, dtypes and alignments.
  using Key = std::tuple<std::array<int64_t, 3>, bool, bool, DType, DType, std::array<uint32_t, 3>>;

  static Owned<cublasLtMatrixLayout_t> layout_of(const kernels::View& view);
  Plan make_plan(const kernels::MatmulOperand& a, const kernels::MatmulOperand& b,
                 const kernels::View& c) const;

  Owned<cublasLtHandle_t> library_;
  std::map<Key, Plan> plans_;
};

}  // namespace braid::cuda
