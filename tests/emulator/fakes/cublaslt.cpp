// cuBLASLt's matrix multiplications. Matrices are column-major.

#include <cublasLt.h>

#include <algorithm>
#include <array>
#include <cstring>

#include "emulator/fakes/runtime.h"
#include "emulator/handles.h"

namespace braid::emulator {
namespace {

struct Transposes {
  cublasOperation_t a = CUBLAS_OP_N, b = CUBLAS_OP_N;
};

struct Layout {
  int width() const { return type == CUDA_R_32F ? 4 : 2; }
  int64_t bytes() const { return ((columns - 1) * leading + rows) * width(); }
  bool is_valid() const { return rows > 0 && columns > 0 && leading >= rows; }
  bool operator==(const Layout&) const = default;

  cudaDataType type;
  int64_t rows, columns, leading;
};

/// A caller's preference, and also the needs of the algorithm that is picked for it.
struct Preference {
  uint64_t workspace_bytes = 0;
  std::array<uint32_t, 4> alignments{256, 256, 256, 256};
  uint32_t reduction_schemes = CUBLASLT_REDUCTION_SCHEME_MASK;
  /// Where an algorithm's sums begin, in thirds of the inner dimension. So each has other bits.
  int start = 0;
};
constexpr int kAlgorithms = 3;
static_assert(sizeof(Preference) <= sizeof(cublasLtMatmulAlgo_t));

using Libraries = Handles<cublasLtHandle_t, Gpu*>;
using Descriptions = Handles<cublasLtMatmulDesc_t, Transposes>;
using Layouts = Handles<cublasLtMatrixLayout_t, Layout>;
using Preferences = Handles<cublasLtMatmulPreference_t, Preference>;

/// A matrix as the matmul sees it, after any transposition.
struct MatmulOperand {
  MatmulOperand(const Layout& stored, cublasOperation_t operation)
      : layout(stored), rows(stored.rows), columns(stored.columns), column_step(stored.leading) {
    if (operation == CUBLAS_OP_N) return;
    std::swap(rows, columns);
    std::swap(row_step, column_step);
  }

  float get(int64_t row, int64_t column) const {
    const int64_t at = row * row_step + column * column_step;
    if (layout.type == CUDA_R_32F) return static_cast<const float*>(contents)[at];
    return cuda::as_float(static_cast<uint32_t>(static_cast<const uint16_t*>(contents)[at]) << 16U);
  }
  void set(int64_t row, int64_t column, float value) const {
    const int64_t at = row * row_step + column * column_step;
    if (layout.type == CUDA_R_32F) {
      static_cast<float*>(contents)[at] = value;
    } else {
      static_cast<uint16_t*>(contents)[at] = nearest_bf16(value);
    }
  }

  Layout layout;
  int64_t rows, columns, row_step = 1, column_step;
  void* contents = nullptr;
};

struct Matmul {
  Matmul(cublasLtMatmulDesc_t description, cublasLtMatrixLayout_t a_layout,
         cublasLtMatrixLayout_t b_layout, cublasLtMatrixLayout_t c_layout,
         cublasLtMatrixLayout_t d_layout)
      : a(*Layouts::find(a_layout), Descriptions::find(description)->a),
        b(*Layouts::find(b_layout), Descriptions::find(description)->b),
        d(*Layouts::find(d_layout), CUBLAS_OP_N),
        c_is_like_d(*Layouts::find(c_layout) == d.layout) {}

  cublasStatus_t status() const {
    if (!a.layout.is_valid() || !b.layout.is_valid() || !d.layout.is_valid() || !c_is_like_d ||
        a.rows != d.rows || a.columns != b.rows || b.columns != d.columns) {
      return CUBLAS_STATUS_INVALID_VALUE;
    }
    const cudaDataType type = a.layout.type;
    const bool is_supported = (type == CUDA_R_32F || type == CUDA_R_16BF) &&
                              b.layout.type == type &&
                              (d.layout.type == type || d.layout.type == CUDA_R_32F);
    return is_supported ? CUBLAS_STATUS_SUCCESS : CUBLAS_STATUS_NOT_SUPPORTED;
  }

  void compute(float alpha, float beta, int start) const {
    constexpr int kRows = 32;
    const int64_t inner = a.columns;
    const auto turned = [&](int64_t k) { return (k + inner * start / kAlgorithms) % inner; };
    std::vector<float> right(inner * b.columns);
    for (int64_t column = 0; column < b.columns; ++column) {
      for (int64_t k = 0; k < inner; ++k) right[column * inner + k] = b.get(turned(k), column);
    }
    std::vector<std::array<float, kRows>> left(inner);
    for (int64_t top = 0; top < d.rows; top += kRows) {
      const int64_t rows = std::min<int64_t>(kRows, d.rows - top);
      for (int64_t k = 0; k < inner; ++k) {
        const int64_t from = turned(k);
        for (int64_t i = 0; i < rows; ++i) left[k][i] = a.get(top + i, from);
      }
      for (int64_t column = 0; column < d.columns; ++column) {
        std::array<float, kRows> sums{};
        for (int64_t k = 0; k < inner; ++k) {
#pragma GCC unroll 8
          for (int i = 0; i < kRows; ++i) sums[i] += left[k][i] * right[column * inner + k];
        }
        for (int64_t i = 0; i < rows; ++i) {
          d.set(top + i, column, alpha * sums[i] + (beta == 0 ? 0 : beta * d.get(top + i, column)));
        }
      }
    }
  }

  MatmulOperand a, b, d;
  bool c_is_like_d;
};

template <class T>
cublasStatus_t set_attribute(T& attribute, const void* value, size_t bytes) {
  if (value == nullptr || bytes != sizeof(T)) return CUBLAS_STATUS_INVALID_VALUE;
  std::memcpy(&attribute, value, bytes);
  return CUBLAS_STATUS_SUCCESS;
}

template <class Table, class Handle>
cublasStatus_t destroy(Handle handle, const char* user = __builtin_FUNCTION()) {
  Table::remove(handle, user);
  return CUBLAS_STATUS_SUCCESS;
}

}  // namespace

// NOLINTBEGIN(readability-identifier-naming, readability-inconsistent-declaration-parameter-name)
// These are NVIDIA's functions.
extern "C" {

size_t cublasLtGetVersion() { return CUBLAS_VERSION; }

const char* cublasLtGetStatusString(cublasStatus_t status) {
  switch (status) {
    case CUBLAS_STATUS_SUCCESS: return "success";
    case CUBLAS_STATUS_NOT_INITIALIZED: return "the library was not initialized";
    case CUBLAS_STATUS_INVALID_VALUE: return "an unsupported value or parameter was passed";
    case CUBLAS_STATUS_NOT_SUPPORTED: return "the requested functionality is not supported";
    default: return "the function failed to launch on the GPU";
  }
}

cublasStatus_t cublasLtCreate(cublasLtHandle_t* handle) {
  require_no_capture();  // It allocates.
  if (current_error() != cudaSuccess) return CUBLAS_STATUS_NOT_INITIALIZED;
  *handle = Libraries::add(&current_gpu());
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmulDescCreate(cublasLtMatmulDesc_t* handle, cublasComputeType_t compute,
                                        cudaDataType_t scale) {
  if (compute != CUBLAS_COMPUTE_32F || scale != CUDA_R_32F) return CUBLAS_STATUS_NOT_SUPPORTED;
  *handle = Descriptions::add(Transposes{});
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatrixLayoutCreate(cublasLtMatrixLayout_t* handle, cudaDataType type,
                                          uint64_t rows, uint64_t columns, int64_t leading) {
  *handle =
      Layouts::add({type, static_cast<int64_t>(rows), static_cast<int64_t>(columns), leading});
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmulPreferenceCreate(cublasLtMatmulPreference_t* handle) {
  *handle = Preferences::add(Preference{});
  return CUBLAS_STATUS_SUCCESS;
}

// cublasLtDestroy waits for the GPU, as the manual warns.
cublasStatus_t cublasLtDestroy(cublasLtHandle_t handle) {
  wait_for_whole(**Libraries::remove(handle));
  return CUBLAS_STATUS_SUCCESS;
}
cublasStatus_t cublasLtMatmulDescDestroy(cublasLtMatmulDesc_t handle) {
  return destroy<Descriptions>(handle);
}
cublasStatus_t cublasLtMatrixLayoutDestroy(cublasLtMatrixLayout_t handle) {
  return destroy<Layouts>(handle);
}
cublasStatus_t cublasLtMatmulPreferenceDestroy(cublasLtMatmulPreference_t handle) {
  return destroy<Preferences>(handle);
}

cublasStatus_t cublasLtMatmulDescSetAttribute(cublasLtMatmulDesc_t handle,
                                              cublasLtMatmulDescAttributes_t attribute,
                                              const void* value, size_t bytes) {
  Transposes& transposes = *Descriptions::find(handle);
  if (attribute == CUBLASLT_MATMUL_DESC_TRANSA) return set_attribute(transposes.a, value, bytes);
  if (attribute == CUBLASLT_MATMUL_DESC_TRANSB) return set_attribute(transposes.b, value, bytes);
  fail("that attribute of a matmul is not emulated");
}

cublasStatus_t cublasLtMatmulPreferenceSetAttribute(cublasLtMatmulPreference_t handle,
                                                    cublasLtMatmulPreferenceAttributes_t attribute,
                                                    const void* value, size_t bytes) {
  Preference& preference = *Preferences::find(handle);
  switch (attribute) {
    case CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES:
      return set_attribute(preference.workspace_bytes, value, bytes);
    case CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK:
      return set_attribute(preference.reduction_schemes, value, bytes);
    case CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES:
    case CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES:
    case CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES:
    case CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES:
      return set_attribute(
          preference.alignments[attribute - CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES], value,
          bytes);
    default: fail("that attribute of a preference is not emulated");
  }
}

cublasStatus_t cublasLtMatmulAlgoGetHeuristic(cublasLtHandle_t handle,
                                              cublasLtMatmulDesc_t description,
                                              cublasLtMatrixLayout_t a, cublasLtMatrixLayout_t b,
                                              cublasLtMatrixLayout_t c, cublasLtMatrixLayout_t d,
                                              cublasLtMatmulPreference_t preference, int wanted,
                                              cublasLtMatmulHeuristicResult_t results[],
                                              int* found) {
  *found = 0;
  if (*Libraries::find(handle) != &current_gpu() || wanted <= 0) return CUBLAS_STATUS_INVALID_VALUE;
  const Matmul matmul(description, a, b, c, d);
  if (matmul.status() != CUBLAS_STATUS_SUCCESS) return matmul.status();
  Preference needs = *Preferences::find(preference);
  if (!std::ranges::all_of(needs.alignments, std::has_single_bit<uint32_t>)) {
    return CUBLAS_STATUS_NOT_SUPPORTED;
  }
  needs.workspace_bytes = std::min<uint64_t>(needs.workspace_bytes, 1024);
  *found = std::min(wanted, kAlgorithms);
  for (needs.start = 0; needs.start < *found; ++needs.start) {
    cublasLtMatmulHeuristicResult_t& result = results[needs.start] = {};
    std::memcpy(result.algo.data, &needs, sizeof(needs));
    result.workspaceSize = needs.workspace_bytes;
  }
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmul(cublasLtHandle_t handle, cublasLtMatmulDesc_t description,
                              const void* alpha, const void* a, cublasLtMatrixLayout_t a_layout,
                              const void* b, cublasLtMatrixLayout_t b_layout, const void* beta,
                              const void* c, cublasLtMatrixLayout_t c_layout, void* d,
                              cublasLtMatrixLayout_t d_layout,
                              const cublasLtMatmulAlgo_t* algorithm, void* workspace,
                              size_t workspace_bytes, cudaStream_t stream_handle) {
  const auto [gpu, stream] = stream_of(stream_handle);
  if (c != d || algorithm == nullptr)
    fail("cublasLtMatmul is emulated only for C = D, with an algorithm");
  if (*Libraries::find(handle) != gpu || gpu != &current_gpu() || gpu->error() != cudaSuccess) {
    return CUBLAS_STATUS_EXECUTION_FAILED;
  }
  Matmul matmul(description, a_layout, b_layout, c_layout, d_layout);
  if (matmul.status() != CUBLAS_STATUS_SUCCESS) return matmul.status();
  Preference needs;
  std::memcpy(static_cast<void*>(&needs), algorithm->data, sizeof(needs));
  if (workspace_bytes < needs.workspace_bytes || number_of(workspace) % 256 != 0) {
    return CUBLAS_STATUS_INVALID_VALUE;
  }
  if (needs.start > 0 && has_fault("algorithms")) return CUBLAS_STATUS_NOT_SUPPORTED;
  const std::array<const void*, 4> pointers{a, b, c, d};
  for (size_t i = 0; i < pointers.size(); ++i) {
    if (needs.alignments[i] == 0) return CUBLAS_STATUS_INVALID_VALUE;
    if (number_of(pointers[i]) % needs.alignments[i] != 0) return CUBLAS_STATUS_NOT_SUPPORTED;
  }

  Work work{"cublasLtMatmul", {}, {}};
  matmul.a.contents = use(work, {a, matmul.a.layout.bytes(), false}, *gpu);
  matmul.b.contents = use(work, {b, matmul.b.layout.bytes(), false}, *gpu);
  matmul.d.contents = use(work, {d, matmul.d.layout.bytes(), true}, *gpu);
  void* scratch = use(work, {workspace, static_cast<int64_t>(workspace_bytes), true}, *gpu);
  work.run = [=, scale = *static_cast<const float*>(alpha),
              kept = *static_cast<const float*>(beta)] {
    std::fill_n(static_cast<uint8_t*>(scratch), needs.workspace_bytes, 0xFF);
    if (the<Settings>().sampled_blocks == 0) matmul.compute(scale, kept, needs.start);
  };
  submit({gpu, stream}, std::move(work));
  return CUBLAS_STATUS_SUCCESS;
}

}  // extern "C"
// NOLINTEND(readability-identifier-naming, readability-inconsistent-declaration-parameter-name)

}  // namespace braid::emulator
