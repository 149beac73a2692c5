#pragma once

#include "braid/kernels/mhc.h"
#include "braid/ops/common.h"

// Streams are [tokens, N, D]. Every function here adds one MhcBoundary; kernels/mhc.h describes
// its stages.

namespace braid::ops {

using kernels::MhcOptions;
using MhcInputs = kernels::MhcInputsOf<Tensor>;
using MhcOutputs = kernels::MhcOutputsOf<Tensor>;

struct MhcWeights {
  Tensor phi, alpha, bias;
};

/// Copies x [tokens, D] into every stream.
Tensor mhc_spread(Tensor x, const MhcOptions& options);

/// Returns `block_in`, `post` and `res`; or only `block_in` if phi has N rows, as in the head.
/// Without Sinkhorn, phi may have any number of rows after the first 2N; `res` is their logits.
MhcOutputs mhc_pre(Tensor x, const MhcWeights& weights, const MhcOptions& options);

/// The sum of the streams, weighted by `pre`.
Tensor mhc_collapse(Tensor x, Tensor pre, const MhcOptions& options);

/// The streams after a block whose output is `out`.
Tensor mhc_post(Tensor x, Tensor res, Tensor out, Tensor post, const MhcOptions& options);

/// Returns `pre`, `post` and `res`, and does not collapse the streams into a block input.
MhcOutputs mhc_mappings(Tensor x, const MhcWeights& weights, const MhcOptions& options);

/// A boundary of single-pass mHC, which follows the `previous` one. Returns `y` and the normalised
/// `block_in`, and with `weights` also the next `pre`, `post` and `res`.
MhcOutputs mhc_shifted(Tensor x, Tensor out, const MhcOutputs& previous, const MhcWeights& weights,
                       Tensor norm_weight, const MhcOptions& options);

struct MhcBoundary final : Op {
  /// The positions of a node's operands: the order of the fields of MhcInputs and MhcOutputs.
  enum Input : uint8_t { kX, kOut, kPost, kRes, kPre, kPhi, kAlpha, kBias, kNormWeight, kInputs };
  enum Output : uint8_t { kY, kNextPre, kNextPost, kNextRes, kBlockIn, kSaved };

  MhcOptions options;

  explicit MhcBoundary(const MhcOptions& given) : options(given) {}
  std::string_view name() const override { return "mhc"; }
  OpKind kind() const override { return OpKind::Mhc; }
  void run(const Launch& launch) const override;
  Tensors gradient(const VjpContext& node) const override;
  int64_t workspace_bytes(Views in, Views out, const Target& target) const override;
  int64_t flops(Views in) const override;
};

}  // namespace braid::ops
