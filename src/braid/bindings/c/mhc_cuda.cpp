#include "braid/bindings/c/include/braid/mhc_cuda.h"

#include "braid/bindings/c/mhc_call.h"

#if BRAID_HAS_CUDA
#include "braid/backend/cuda/kernels/kernels.h"
#include "braid/backend/cuda/runtime.h"
#endif

namespace braid::c_api {
namespace {

#if BRAID_HAS_CUDA

const MhcKernels& gpu_kernels() {
  static constexpr MhcKernels kOnGpu{cuda::kGpuAlignment, cuda::mhc_forward_workspace,
                                     cuda::mhc_backward_workspace, cuda::mhc_forward,
                                     cuda::mhc_backward};
  return kOnGpu;
}

/// A kernel that touched memory beyond its reach would cost the caller its whole CUDA context.
void check_reachable(const MhcCall::Array& array, int ordinal) {
  const std::optional<int> holder =
      cuda::ordinal_holding(Address{static_cast<uintptr_t>(array.bytes.begin)});
  if (holder == ordinal) return;
  throw StatusError(BRAID_BAD_ARGUMENT, "{} lies {}, and the current device is GPU {}",
                    array.name(),
                    holder ? fmt::format("on GPU {}", *holder) : "in the host's memory", ordinal);
}

void launch_on(CUstream_st* stream, const MhcCall& call) try {
  cuda::check_driver();
  const int ordinal = cuda::current_ordinal();
  cuda::check_capability(ordinal);
  for (const MhcCall::Array& array : call.arrays()) check_reachable(array, ordinal);
  const cuda::LaunchScope scope(stream);
  call.launch();
} catch (const StatusError&) {
  throw;
} catch (const Error& error) {
  throw StatusError(BRAID_DEVICE_ERROR, error.what());
}

#else

[[noreturn]] const MhcKernels& gpu_kernels() {
  throw StatusError(BRAID_DEVICE_ERROR,
                    "this library was built without CUDA; put nvcc on the PATH, and build it anew");
}

void launch_on(CUstream_st* /*stream*/, const MhcCall& /*call*/) {}

#endif

template <class... Arguments>
braid_status run_on_gpu(const char* function, MhcStages stages, const braid_mhc_config* config,
                        CUstream_st* stream, Arguments... arguments) {
  return guarded(function, [&] {
    MhcCall call(gpu_kernels(), config, stages);
    call.take(arguments...);
    launch_on(stream, call);
  });
}

}  // namespace
}  // namespace braid::c_api

using namespace braid::c_api;

int braid_has_cuda() { return BRAID_HAS_CUDA; }

braid_status braid_mhc_cuda_workspace_size(const braid_mhc_config* config, size_t* bytes) {
  return guarded(__func__, [&] {
    required(bytes, "bytes") = MhcCall(gpu_kernels(), config, kShifted).workspace_bytes();
  });
}

braid_status braid_mhc_cuda_pre(const braid_mhc_config* config, const braid_mhc_inputs* in,
                                const braid_mhc_outputs* out, void* workspace, size_t bytes,
                                CUstream_st* stream) {
  return run_on_gpu(__func__, kPre, config, stream, in, out, workspace, bytes);
}

braid_status braid_mhc_cuda_post(const braid_mhc_config* config, const braid_mhc_inputs* in,
                                 const braid_mhc_outputs* out, void* workspace, size_t bytes,
                                 CUstream_st* stream) {
  return run_on_gpu(__func__, kPost, config, stream, in, out, workspace, bytes);
}

braid_status braid_mhc_cuda_shifted(const braid_mhc_config* config, const braid_mhc_inputs* in,
                                    const braid_mhc_outputs* out, void* workspace, size_t bytes,
                                    CUstream_st* stream) {
  return run_on_gpu(__func__, kShifted, config, stream, in, out, workspace, bytes);
}

braid_status braid_mhc_cuda_pre_backward(const braid_mhc_config* config, const braid_mhc_inputs* in,
                                         const braid_mhc_outputs* d_out,
                                         const braid_mhc_gradients* d_in, void* workspace,
                                         size_t bytes, CUstream_st* stream) {
  return run_on_gpu(__func__, kPre, config, stream, in, d_out, d_in, workspace, bytes);
}

braid_status braid_mhc_cuda_post_backward(const braid_mhc_config* config,
                                          const braid_mhc_inputs* in,
                                          const braid_mhc_outputs* d_out,
                                          const braid_mhc_gradients* d_in, void* workspace,
                                          size_t bytes, CUstream_st* stream) {
  return run_on_gpu(__func__, kPost, config, stream, in, d_out, d_in, workspace, bytes);
}

braid_status braid_mhc_cuda_shifted_backward(const braid_mhc_config* config,
                                             const braid_mhc_inputs* in,
                                             const braid_mhc_outputs* d_out,
                                             const braid_mhc_gradients* d_in, void* workspace,
                                             size_t bytes, CUstream_st* stream) {
  return run_on_gpu(__func__, kShifted, config, stream, in, d_out, d_in, workspace, bytes);
}
