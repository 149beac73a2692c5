/* The kernels of mhc.h, on an NVIDIA GPU of compute capability 8.0 or later. This header needs none
 * of CUDA's: `stream` is a cudaStream_t, and NULL is the legacy default stream.
 *
 * The config and the structs lie on the host, and may change once a call has returned. The arrays,
 * the workspace and the stream belong to the calling thread's current device. A call only queues
 * work: it neither waits nor allocates, so a CUDA graph can capture it. For the same inputs, their
 * alignment and the kind of GPU, results repeat bit for bit. `threads` has no effect. */

#ifndef BRAID_MHC_CUDA_H
#define BRAID_MHC_CUDA_H

#include "mhc.h"

#ifdef __cplusplus
extern "C" {
#endif

struct CUstream_st;

/* Whether nvcc was found when this library was built. If not, the functions below all return
 * BRAID_DEVICE_ERROR. */
int braid_has_cuda(void);

/* This one needs no GPU. */
braid_status braid_mhc_cuda_workspace_size(const braid_mhc_config* config, size_t* bytes);

braid_status braid_mhc_cuda_pre(const braid_mhc_config* config, const braid_mhc_inputs* in,
                                const braid_mhc_outputs* out, void* workspace, size_t bytes,
                                struct CUstream_st* stream);
braid_status braid_mhc_cuda_post(const braid_mhc_config* config, const braid_mhc_inputs* in,
                                 const braid_mhc_outputs* out, void* workspace, size_t bytes,
                                 struct CUstream_st* stream);
braid_status braid_mhc_cuda_shifted(const braid_mhc_config* config, const braid_mhc_inputs* in,
                                    const braid_mhc_outputs* out, void* workspace, size_t bytes,
                                    struct CUstream_st* stream);
braid_status braid_mhc_cuda_pre_backward(const braid_mhc_config* config, const braid_mhc_inputs* in,
                                         const braid_mhc_outputs* d_out,
                                         const braid_mhc_gradients* d_in, void* workspace,
                                         size_t bytes, struct CUstream_st* stream);
braid_status braid_mhc_cuda_post_backward(const braid_mhc_config* config,
                                          const braid_mhc_inputs* in,
                                          const braid_mhc_outputs* d_out,
                                          const braid_mhc_gradients* d_in, void* workspace,
                                          size_t bytes, struct CUstream_st* stream);
braid_status braid_mhc_cuda_shifted_backward(const braid_mhc_config* config,
                                             const braid_mhc_inputs* in,
                                             const braid_mhc_outputs* d_out,
                                             const braid_mhc_gradients* d_in, void* workspace,
                                             size_t bytes, struct CUstream_st* stream);

#ifdef __cplusplus
}
#endif

#endif
