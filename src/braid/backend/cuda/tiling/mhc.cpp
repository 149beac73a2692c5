#include "braid/backend/cuda/tiling/mhc.h"

#include <array>

#include "braid/base/error.h"

namespace braid::cuda {
namespace mhc {
namespace {

constexpr int kFloatsInSector = 8;

/// The forward pass cuts the channels into about so many splits, so that few tokens fill a GPU.
constexpr int kUsualSplits = 8;
constexpr int kLeastSplitChannels = 128;
constexpr int kMostSplitChannels = 512;
constexpr std::array kNormTokens{8, 4, 16};

constexpr std::array kDotChannels{2048, 1024, 4096};
/// Blocks of post_project_backward: three, two or six for each of an H100's multiprocessors, and
/// three for each of an A100's or a B200's.
constexpr std::array kBackwardBlocks{3 * 132, 2 * 132, 6 * 132, 3 * 108, 3 * 148};
/// Each run writes a gradient of phi of its own, which its tokens must outweigh.
constexpr int kLeastRunTokens = 256;

int slab_channels(int streams, DType dtype) { return slab_bytes(streams) / size_of(dtype); }

View allocate_packed_phi(const Sizes& sizes, WorkspaceAllocator& allocator) {
  const PhiPacking packing(sizes);
  return allocator.matrix(sizes.dtype, packing.place(packing.groups, 0, 0, 0),
                          kChunkBytes / size_of(sizes.dtype));
}

std::string describe_boundary(std::string_view pass, const Sizes& sizes, const MhcInputs& in) {
  return fmt::format("mHC {} of {} x {} x {}, {}, {} maps{}{}{}", pass, sizes.tokens, sizes.streams,
                     sizes.channels, name_of(sizes.dtype), sizes.maps, sizes.mixes ? ", post" : "",
                     in.pre ? ", given pre" : "", in.norm_weight ? ", norm" : "");
}

template <class Layout, class Tiling>
int64_t largest_workspace(const Sizes& sizes, const Tilings<Tiling>& tilings) {
  int64_t bytes = 0;
  for (const Tiling& tiling : tilings.all)
    bytes = std::max(bytes, workspace_bytes_aligned<Layout>(kGpuAlignment, sizes, tiling));
  return bytes;
}

}  // namespace

Sizes::Sizes(const MhcOptions& options, const MhcInputs& in)
    : tokens((in.x ? in.x : in.out).rows),
      streams(options.streams),
      maps(in.phi.rows),
      dtype((in.x ? in.x : in.out).dtype),
      mixes(in.x && in.out) {
  if (streams < kMinStreams || streams > kMaxStreams) {
    throw Error("mhc: {} streams, not {} to {}", streams, kMinStreams, kMaxStreams);
  }
  channels = in.x ? in.x.columns / streams : in.out.columns;
  slabs = ceil_div(channels, slab_channels(streams, dtype));
}

PhiPacking::PhiPacking(const Sizes& sizes)
    : streams(sizes.streams), chunks(sizes.slabs * (slab_bytes(streams) / kChunkBytes)) {
  const int most = most_group_maps(sizes.dtype == DType::BF16, streams);
  groups = std::max<int>(1, ceil_div(sizes.maps, most));
  group_maps = round_up(ceil_div(sizes.maps, groups), 8);
}

Tilings<ForwardTiling> forward_tilings(const Sizes& sizes, const MhcInputs& in) {
  const int slab = slab_channels(sizes.streams, sizes.dtype);
  const int usual = std::clamp<int>(round_up(sizes.channels / kUsualSplits, slab),
                                    kLeastSplitChannels, kMostSplitChannels);
  Tilings<ForwardTiling> tilings{describe_boundary("forward", sizes, in)};
  for (const int norm_tokens : kNormTokens) {
    for (const int channels : {usual, 2 * usual, 4 * usual, usual / 2}) {
      const auto split = static_cast<int>(round_up(channels, slab));
      tilings.add({split, norm_tokens}, fmt::format("splits of {}, norms of {} tokens",
                                                    std::min(split, sizes.channels), norm_tokens));
    }
  }
  return tilings;
}

ForwardLayout::ForwardLayout(const Sizes& sizes, const ForwardTiling& tiling,
                             WorkspaceAllocator& allocator)
    : ForwardTiling(tiling), splits(ceil_div(sizes.channels, split_channels)) {
  if (sizes.maps == 0) return;
  phi = allocate_packed_phi(sizes, allocator);
  projections = allocator.matrix(DType::F32, splits * (sizes.maps + 1L),
                                 round_up(sizes.tokens, kFloatsInSector));
  pre = allocator.matrix(DType::F32, sizes.tokens, sizes.streams);
}

TokenRecord::TokenRecord(const Sizes& sizes)
    : padded_maps(round_up(sizes.maps, 32 / size_of(sizes.dtype))),
      bytes((gradient(sizes.streams) * size_of(DType::F32) + padded_maps * size_of(sizes.dtype)) |
            16) {}

Tilings<BackwardTiling> backward_tilings(const Sizes& sizes, const MhcInputs& in) {
  Tilings<BackwardTiling> tilings{describe_boundary("backward", sizes, in)};
  for (const int blocks : kBackwardBlocks) {
    const auto runs = static_cast<int>(std::min<int64_t>(
        ceil_div(sizes.tokens, kLeastRunTokens), std::max(1, blocks / std::max(1, sizes.slabs))));
    for (const int channels : kDotChannels) {
      tilings.add({channels, runs},
                  fmt::format("dots of {}, {} runs", std::min(channels, sizes.channels), runs));
    }
  }
  return tilings;
}

BackwardLayout::BackwardLayout(const Sizes& sizes, const BackwardTiling& tiling,
                               WorkspaceAllocator& allocator)
    : BackwardTiling(tiling), dot_splits(ceil_div(sizes.channels, dot_channels)) {
  const int64_t n = sizes.streams;
  const int64_t padded_channels = int64_t{sizes.slabs} * slab_channels(sizes.streams, sizes.dtype);
  dots = allocator.matrix(DType::F32, dot_splits * sizes.tokens, 2 * n + 1);
  records = allocator.matrix(DType::U8, sizes.tokens, TokenRecord(sizes).bytes);
  d_norm_weight = allocator.matrix(DType::F32, runs, padded_channels);
  if (sizes.mixes) {
    d_res_post = allocator.matrix(DType::F32, sizes.slabs * sizes.tokens,
                                  round_up(n * (n + 1), kFloatsInSector));
  }
  if (sizes.maps == 0) return;
  phi = allocate_packed_phi(sizes, allocator);
  d_logits = allocator.matrix(DType::F32, mapping_warps(sizes), sizes.maps + kAlphas);
  d_phi = allocator.matrix(DType::F32, n * runs * sizes.maps, padded_channels);
}

}  // namespace mhc

int64_t mhc_forward_workspace(const MhcOptions& options, const MhcInputs& in, int /*threads*/) {
  const mhc::Sizes sizes(options, in);
  return mhc::largest_workspace<mhc::ForwardLayout>(sizes, forward_tilings(sizes, in));
}

int64_t mhc_backward_workspace(const MhcOptions& options, const MhcInputs& in, int /*threads*/) {
  const mhc::Sizes sizes(options, in);
  return mhc::largest_workspace<mhc::BackwardLayout>(sizes, backward_tilings(sizes, in));
}

}  // namespace braid::cuda
