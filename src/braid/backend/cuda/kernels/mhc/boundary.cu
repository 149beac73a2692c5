// mHC on a GPU. A boundary between two sublayers goes over its streams twice in each direction,
// because both the mappings and the norm need sums over all of a token's channels, and the tokens
// that a GPU works on at once do not fit on its chip. In elements for each token, with N streams of
// D channels:
//
//   post_project_forward    reads x and out, writes y                     (2 N + 1) D
//   pre_norm_forward        reads y, writes block_in                      (N + 1) D
//     or, with a given pre, which post_project_forward applies too,
//     normalises block_in where it lies                                   3 D
//   pre_norm_backward       reads x, out and block_in's gradient          (N + 2) D
//   post_project_backward   reads them and y's, writes x's and out's      (3 N + 3) D
//
// Between the two passes, mappings_forward or mappings_backward works on each token's coefficients,
// with Sinkhorn. The backward pass never reads y: it needs x anyway, and mixes y anew.

#include "braid/backend/cuda/kernels/kernel_call.h"
#include "braid/backend/cuda/kernels/kernels.h"
#include "braid/backend/cuda/kernels/mhc/stages.h"

namespace braid::cuda {

// A pass is tuned as a whole, since each kernel leaves the cache as the next one finds it.

void mhc_forward(const MhcOptions& options, const MhcInputs& in, const MhcOutputs& out,
                 Address workspace) {
  const mhc::Boundary boundary{options, in};
  if (boundary.sizes.tokens == 0) return;
  launch_tuned(forward_tilings(boundary.sizes, in), [&](const mhc::ForwardTiling& tiling) {
    WorkspaceAllocator allocator(workspace, kGpuAlignment);
    const mhc::ForwardLayout layout(boundary.sizes, tiling, allocator);
    MhcOutputs results = out;
    if (!out.pre) results.pre = layout.pre;

    if (in.phi) pack_phi(boundary, layout.phi);
    post_project_forward(boundary, out, layout);
    if (in.phi) mappings_forward(boundary, results, layout);
    if (!out.block_in) return;
    if (!in.pre) {
      pre_norm_forward(boundary, in.out ? out.y : in.x, results.pre, out.block_in, layout);
    } else if (in.norm_weight) {
      pre_norm_forward(boundary, out.block_in, {}, out.block_in, layout);
    }
  });
}

void mhc_backward(const MhcOptions& options, const MhcInputs& in, const View& saved,
                  const MhcOutputs& d_out, const MhcInputs& d_in, Address workspace) {
  const mhc::Boundary boundary{options, in};
  launch_tuned(backward_tilings(boundary.sizes, in), [&](const mhc::BackwardTiling& tiling) {
    WorkspaceAllocator allocator(workspace, kGpuAlignment);
    const mhc::BackwardLayout layout(boundary.sizes, tiling, allocator);
    if (boundary.sizes.tokens > 0) {
      if (d_out.block_in) pre_norm_backward(boundary, saved, d_out.block_in, layout);
      mappings_backward(boundary, saved, d_out, d_in.pre, layout);
      if (in.phi) pack_phi(boundary, layout.phi);
      post_project_backward(boundary, d_out, d_in, layout);
    }
    reduce_partials(boundary, d_in, layout);
  });
}

}  // namespace braid::cuda
