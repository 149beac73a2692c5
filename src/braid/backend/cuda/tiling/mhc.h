#pragma once

#include "braid/backend/cuda/tiling/tilings.h"
#include "braid/backend/cuda/tiling/workspaces.h"

// How the mHC kernels cut up T tokens of N streams of D channels, with M maps. By default, only the
// runs of the backward pass depend on T, so a token's results do not depend on the tokens beside
// it.

namespace braid::cuda::mhc {

/// The channels of a stream that four lanes hold side by side.
constexpr int kChunkBytes = 64;
/// The tokens that a block takes at a time, forward and backward.
constexpr int kForwardTokens = 64;
constexpr int kBackwardTokens = 16;
/// There is one alpha each for pre, post and res.
constexpr int kAlphas = 3;

/// The length of a row of coefficients in registers, and the lanes that share a token's matrix.
constexpr int padded_streams(int streams) { return streams <= 4 ? 4 : 8; }

/// The channels of each stream that a block takes at a time. With more streams, phi's part and its
/// gradient would not fit on the chip.
constexpr int slab_bytes(int streams) { return streams <= 4 ? 2 * kChunkBytes : kChunkBytes; }

/// The maps that one block of the forward pass projects.
constexpr int most_group_maps(bool is_bf16, int streams) {
  return is_bf16 && streams != 4 ? static_cast<int>(round_up(streams * (streams + 2L), 8)) : 32;
}

struct Sizes {
  Sizes(const MhcOptions& options, const MhcInputs& in);

  int64_t tokens;
  int streams;
  int channels;
  int maps;  ///< 0 without the mappings.
  DType dtype;
  bool mixes;  ///< Whether y is a mixture of x and out, and no copy of either.
  int slabs;
};

/// The mappings give each token `padded_streams` of a warp's 32 lanes.
inline int64_t mapping_warps(const Sizes& sizes) {
  return ceil_div(sizes.tokens * padded_streams(sizes.streams), 32);
}

/// Phi in the streams' dtype, padded with zeros, as [group][chunk][stream][map][kChunkBytes]. What
/// a block needs for some chunks of a group of maps is one piece of memory.
struct PhiPacking {
  explicit PhiPacking(const Sizes& sizes);

  /// An offset, in units of kChunkBytes.
  constexpr int64_t place(int group, int chunk, int stream, int map) const {
    return ((int64_t{group} * chunks + chunk) * streams + stream) * group_maps + map;
  }

  int streams;
  int chunks;
  int group_maps;  ///< A multiple of 8.
  int groups;      ///< At least 1.
};

struct ForwardTiling {
  int split_channels;  ///< Those of a block of post_project_forward.
  int norm_tokens;     ///< Those of a block of pre_norm_forward.
};
Tilings<ForwardTiling> forward_tilings(const Sizes& sizes, const MhcInputs& in);

struct ForwardLayout : ForwardTiling {
  ForwardLayout(const Sizes& sizes, const ForwardTiling& tiling, WorkspaceAllocator& allocator);

  int splits;
  View phi;
  View projections;  ///< [split][M + 1][T]: partial projections, then the partial sum of squares.
  View pre;
};

/// All that post_project_backward needs to know of a token. It begins with floats, at these places,
/// and ends with the gradient of y phi' in the streams' dtype. Rows are padded with zeros.
struct TokenRecord {
  /// The streams' norm adds `pull` times y to the gradient of y. With u the collapsed streams and
  /// dh the gradient of block_in, du = scale * norm_weight * dh - shrink * u.
  static constexpr int kPull = 0;
  static constexpr int kScale = 1;
  static constexpr int kShrink = 2;
  static constexpr int kPre = 4;
  /// The weights of the post step's term j: the rows of res, then post.
  static constexpr int weights(int streams, int j) {
    return kPre + (j + 1) * padded_streams(streams);
  }
  static constexpr int gradient(int streams) { return weights(streams, streams + 1); }

  explicit TokenRecord(const Sizes& sizes);

  int padded_maps;
  int bytes;  ///< An odd multiple of 16, so that eight records begin in different banks.
};

struct BackwardTiling {
  int dot_channels;  ///< Those over which a warp takes the dot products of pre_norm_backward.
  int runs;          ///< The runs of tokens in post_project_backward.
};
Tilings<BackwardTiling> backward_tilings(const Sizes& sizes, const MhcInputs& in);

struct BackwardLayout : BackwardTiling {
  BackwardLayout(const Sizes& sizes, const BackwardTiling& tiling, WorkspaceAllocator& allocator);

  int dot_splits;
  View phi;
  View dots;  ///< [split][T][2 N + 1]: (norm_weight * dh) . y[i], then u . y[i], then u . u.
  View records;
  // Partial sums of gradients. Channels are padded to whole slabs.
  View d_res_post;     ///< [slab][T]: those of res, then those of post.
  View d_logits;       ///< [warp of the mappings]: those of the bias, then those of alpha.
  View d_phi;          ///< [run][M][N]
  View d_norm_weight;  ///< [run]
};

}  // namespace braid::cuda::mhc
