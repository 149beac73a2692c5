// cuBLASLt's matrices are column-major, so it sees each view transposed. It is asked for c' = b'
// a', which makes b its first operand and a its second.

#include "braid/backend/cuda/matmuls.h"

#include <fmt/ranges.h>

#include <algorithm>

#include "braid/backend/cuda/gpu_stream.h"
#include "braid/backend/cuda/kernels/kernels.h"
#include "braid/backend/cuda/launch.h"
#include "braid/base/error.h"

namespace braid::cuda {
namespace {

constexpr int kMostAlgorithms = 8;

void check_cublas(cublasStatus_t status, std::string_view action) {
  if (status != CUBLAS_STATUS_SUCCESS)
    throw Error("cuBLASLt could not {}: {}", action, cublasLtGetStatusString(status));
}

/// The handle that `create` gives for these arguments.
template <class Handle, class... Parameters, class... Arguments>
Handle created(cublasStatus_t (*create)(Handle*, Parameters...), Arguments... arguments) {
  Handle handle = nullptr;
  check_cublas(create(&handle, arguments...), "be set up");
  return handle;
}

/// A view's alignment, up to 256 bytes. cuBLASLt's heuristic assumes 256 unless it is told.
uint32_t alignment_of(const View& view) {
  const uintptr_t bits = static_cast<uintptr_t>(view.address) | uintptr_t{kGpuAlignment};
  return static_cast<uint32_t>(bits & -bits);
}

std::string describe_matmul(const MatmulOperand& a, const MatmulOperand& b, const View& c) {
  const std::array alignments{alignment_of(a.view), alignment_of(b.view), alignment_of(c)};
  return fmt::format("matmul of {} x {}{} by {} x {}{}, {} to {}{}", a.rows(), a.columns(),
                     a.transposed ? " (T)" : "", b.rows(), b.columns(), b.transposed ? " (T)" : "",
                     name_of(a.view.dtype), name_of(c.dtype),
                     std::ranges::min(alignments) == kGpuAlignment
                         ? ""
                         : fmt::format(", aligned to {}", fmt::join(alignments, ", ")));
}

}  // namespace

size_t cublas_version() { return cublasLtGetVersion(); }

Matmuls::Matmuls() : library_(created(cublasLtCreate), cublasLtDestroy) {}

Matmuls::Owned<cublasLtMatrixLayout_t> Matmuls::layout_of(const View& view) {
  const cudaDataType type = view.dtype == DType::BF16 ? CUDA_R_16BF : CUDA_R_32F;
  return {created(cublasLtMatrixLayoutCreate, type, view.columns, view.rows, view.columns),
          cublasLtMatrixLayoutDestroy};
}

Matmuls::Plan Matmuls::make_plan(const MatmulOperand& a, const MatmulOperand& b,
                                 const View& c) const {
  // This compute type never rounds f32 operands to tf32.
  Plan plan{{created(cublasLtMatmulDescCreate, CUBLAS_COMPUTE_32F, CUDA_R_32F),
             cublasLtMatmulDescDestroy},
            layout_of(a.view),
            layout_of(b.view),
            layout_of(c),
            describe_matmul(a, b, c)};
  for (const auto& [attribute, operand] :
       {std::pair(CUBLASLT_MATMUL_DESC_TRANSA, b), std::pair(CUBLASLT_MATMUL_DESC_TRANSB, a)}) {
    const int32_t operation = operand.transposed ? CUBLAS_OP_T : CUBLAS_OP_N;
    check_cublas(cublasLtMatmulDescSetAttribute(plan.operation.get(), attribute, &operation,
                                                sizeof(operation)),
                 "describe a matmul");
  }

  const Owned<cublasLtMatmulPreference_t> preference(created(cublasLtMatmulPreferenceCreate),
                                                     cublasLtMatmulPreferenceDestroy);
  const auto prefer = [&](cublasLtMatmulPreferenceAttributes_t attribute, auto value) {
    check_cublas(
        cublasLtMatmulPreferenceSetAttribute(preference.get(), attribute, &value, sizeof(value)),
        "describe a matmul");
  };
  prefer(CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES,
         static_cast<uint64_t>(matmul_workspace(a.view, b.view, c)));
  // Where the inner dimension is split, the parts are added in f32 by a kernel of their own.
  prefer(CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK,
         uint32_t{CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE});
  prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, alignment_of(b.view));
  prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES, alignment_of(a.view));
  prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, alignment_of(c));
  prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES, alignment_of(c));

  std::array<cublasLtMatmulHeuristicResult_t, kMostAlgorithms> results{};
  int found = 0;
  const cublasStatus_t status = cublasLtMatmulAlgoGetHeuristic(
      library_.get(), plan.operation.get(), plan.b.get(), plan.a.get(), plan.c.get(), plan.c.get(),
      preference.get(), kMostAlgorithms, results.data(), &found);
  for (int i = 0; status == CUBLAS_STATUS_SUCCESS && i < found; ++i) {
    if (results.at(i).state != CUBLAS_STATUS_SUCCESS) continue;
    plan.algorithms.push_back(results.at(i).algo);
    plan.names.push_back(fmt::format("algorithm {}", i + 1));
  }
  if (plan.algorithms.empty()) {
    check_cublas(status == CUBLAS_STATUS_SUCCESS ? CUBLAS_STATUS_NOT_SUPPORTED : status,
                 "find an algorithm for a " + plan.problem);
  }
  return plan;
}

void Matmuls::launch(const MatmulOperand& a, const MatmulOperand& b, const View& c, Write write,
                     Address workspace, cudaStream_t stream) {
  const Key key{{c.rows, c.columns, a.columns()},
                a.transposed,
                b.transposed,
                a.view.dtype,
                c.dtype,
                {alignment_of(a.view), alignment_of(b.view), alignment_of(c)}};
  auto entry = plans_.find(key);
  if (entry == plans_.end()) entry = plans_.emplace(key, make_plan(a, b, c)).first;
  const Plan& plan = entry->second;
  const float alpha = 1;
  const float beta = write == Write::Accumulate ? 1 : 0;
  const auto start = [&](size_t index) {
    return cublasLtMatmul(library_.get(), plan.operation.get(), &alpha, pointer(b.view.address),
                          plan.b.get(), pointer(a.view.address), plan.a.get(), &beta,
                          pointer(c.address), plan.c.get(), pointer(c.address), plan.c.get(),
                          &plan.algorithms[index], pointer(workspace),
                          matmul_workspace(a.view, b.view, c), stream);
  };
  // The heuristic never saw the operands themselves, so a launch may yet refuse its proposal.
  const auto launch_algorithm = [&](size_t index) {
    const cublasStatus_t status = start(index);
    check_cublas(status == CUBLAS_STATUS_NOT_SUPPORTED && index > 0 ? start(0) : status,
                 "launch a matmul");
  };
  launch_chosen({plan.problem, plan.names, launch_algorithm});
}

void matmul(const MatmulOperand& a, const MatmulOperand& b, const View& c, Write write,
            Address workspace) {
  GpuStream& stream = GpuStream::current();
  if (c.size() == 0 || a.columns() == 0) {
    if (write == Write::Overwrite) stream.fill_bytes(c.address, c.bytes(), 0);
    return;
  }
  if (a.view.dtype != b.view.dtype || (c.dtype == DType::BF16 && a.view.dtype != c.dtype))
    throw Error("matmul: the operands and the result must all be f32, or both operands bf16");
  stream.matmuls().launch(a, b, c, write, workspace, stream.handle());
}

}  // namespace braid::cuda
