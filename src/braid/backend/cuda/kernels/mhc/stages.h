#pragma once

#include "braid/backend/cuda/tiling/mhc.h"

// The launches of an mHC boundary, in their order. boundary.cu says how they fit together.

namespace braid::cuda::mhc {

struct Boundary {
  const MhcOptions& options;
  const MhcInputs& in;
  Sizes sizes{options, in};
};

void pack_phi(const Boundary& boundary, const View& packed);

/// Writes y and the partial projections. With a given `pre`, also block_in before its norm.
void post_project_forward(const Boundary& boundary, const MhcOutputs& out,
                          const ForwardLayout& layout);

/// Writes `saved`, pre, post and res, from the partial projections.
void mappings_forward(const Boundary& boundary, const MhcOutputs& out, const ForwardLayout& layout);

/// block_in = the RMSNorm, if there is a norm weight, of the sum of the streams `y` weighted by
/// `pre`. Without `pre`, `y` is a single stream, and may be block_in itself.
void pre_norm_forward(const Boundary& boundary, const View& y, const View& pre,
                      const View& block_in, const ForwardLayout& layout);

/// Writes the layout's `dots`.
void pre_norm_backward(const Boundary& boundary, const View& saved, const View& d_block_in,
                       const BackwardLayout& layout);

/// Writes the layout's `records` and `d_logits`, and the gradient of a given `pre`.
void mappings_backward(const Boundary& boundary, const View& saved, const MhcOutputs& d_out,
                       const View& d_pre, const BackwardLayout& layout);

/// Writes the gradients of x and out, and the layout's `d_res_post`, `d_phi` and `d_norm_weight`.
void post_project_backward(const Boundary& boundary, const MhcOutputs& d_out, const MhcInputs& d_in,
                           const BackwardLayout& layout);

/// Writes the remaining gradients, from the layout's partial sums.
void reduce_partials(const Boundary& boundary, const MhcInputs& d_in, const BackwardLayout& layout);

}  // namespace braid::cuda::mhc
