#include "braid/backend/cpu/kernels/kernels.h"
#include "braid/backend/cpu/threads.h"
#include "braid/bindings/c/mhc_call.h"

namespace braid::c_api {
namespace {

constexpr MhcKernels kOnCpu{kAlignment, cpu::mhc_forward_workspace, cpu::mhc_backward_workspace,
                            cpu::mhc_forward, cpu::mhc_backward};

template <class... Arguments>
braid_status run_on_cpu(const char* function, MhcStages stages, const braid_mhc_config* config,
                        Arguments... arguments) {
  return guarded(function, [&] {
    MhcCall call(kOnCpu, config, stages);
    call.take(arguments...);
    const cpu::BorrowedThreads threads(config->threads);
    call.launch();
  });
}

}  // namespace
}  // namespace braid::c_api

using namespace braid::c_api;

braid_mhc_config braid_mhc_defaults(int64_t tokens, int64_t streams, int64_t channels) {
  const braid::kernels::MhcOptions usual;
  return {tokens, streams,   channels,      BRAID_F32, 1, usual.sinkhorn_iters,
          1,      usual.eps, usual.norm_eps};
}

braid_status braid_mhc_workspace_size(const braid_mhc_config* config, size_t* bytes) {
  return guarded(__func__, [&] {
    required(bytes, "bytes") = MhcCall(kOnCpu, config, kShifted).workspace_bytes();
  });
}

braid_status braid_mhc_pre(const braid_mhc_config* config, const braid_mhc_inputs* in,
                           const braid_mhc_outputs* out, void* workspace, size_t bytes) {
  return run_on_cpu(__func__, kPre, config, in, out, workspace, bytes);
}

braid_status braid_mhc_post(const braid_mhc_config* config, const braid_mhc_inputs* in,
                            const braid_mhc_outputs* out, void* workspace, size_t bytes) {
  return run_on_cpu(__func__, kPost, config, in, out, workspace, bytes);
}

braid_status braid_mhc_shifted(const braid_mhc_config* config, const braid_mhc_inputs* in,
                               const braid_mhc_outputs* out, void* workspace, size_t bytes) {
  return run_on_cpu(__func__, kShifted, config, in, out, workspace, bytes);
}

braid_status braid_mhc_pre_backward(const braid_mhc_config* config, const braid_mhc_inputs* in,
                                    const braid_mhc_outputs* d_out, const braid_mhc_gradients* d_in,
                                    void* workspace, size_t bytes) {
  return run_on_cpu(__func__, kPre, config, in, d_out, d_in, workspace, bytes);
}

braid_status braid_mhc_post_backward(const braid_mhc_config* config, const braid_mhc_inputs* in,
                                     const braid_mhc_outputs* d_out,
                                     const braid_mhc_gradients* d_in, void* workspace,
                                     size_t bytes) {
  return run_on_cpu(__func__, kPost, config, in, d_out, d_in, workspace, bytes);
}

braid_status braid_mhc_shifted_backward(const braid_mhc_config* config, const braid_mhc_inputs* in,
                                        const braid_mhc_outputs* d_out,
                                        const braid_mhc_gradients* d_in, void* workspace,
                                        size_t bytes) {
  return run_on_cpu(__func__, kShifted, config, in, d_out, d_in, workspace, bytes);
}
