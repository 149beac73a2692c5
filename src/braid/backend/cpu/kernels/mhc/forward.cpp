#include "braid/backend/cpu/kernels/kernels.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "braid/backend/cpu/kernels/mhc/forward.cpp"
#include <hwy/foreach_target.h>

#include "braid/backend/cpu/kernels/mhc/projection-inl.h"

HWY_BEFORE_NAMESPACE();
namespace braid::cpu::HWY_NAMESPACE {

struct ForwardScratch {
  float* y;              ///< The chunk that the projection reads.
  VectorRows collapsed;  ///< The tile's block input, before its norm.

  ForwardScratch(const MhcSizes& sizes, WorkspaceAllocator& allocator)
      : y(allocator.floats(kChunkSize)),
        collapsed{allocator.floats(kTile * sizes.padded_channels()), sizes.padded_channels()} {}
};

struct ForwardWorkspace {
  Projection projection;
  PerThread<ForwardScratch> scratch;

  ForwardWorkspace(const MhcSizes& sizes, int threads, WorkspaceAllocator& allocator)
      : projection(sizes, allocator), scratch(threads, allocator, sizes) {}
};

/// One thread's forward pass. With a given `pre`, it reads the streams once. Otherwise it collapses
/// them after the mappings, from the cache.
template <int N, class T>
class MhcForwardPass {
 public:
  MhcForwardPass(const MhcOptions& options, const MhcInputs& in, const MhcOutputs& out,
                 const ForwardWorkspace& buffers, int thread)
      : options_(options),
        in_(in),
        out_(out),
        sizes_(options, in),
        n_{options.streams},
        projection_(buffers.projection),
        scratch_(buffers.scratch.of(thread, sizes_)),
        mappings_(options, in),
        writer_(n_, out.y, false) {}

  void run(Range share) {
    for_blocks(share, kTile, [&](Range tile) HWY_ATTR {
      const Range next = intersect(tile.shifted(kTile), share);
      prefetcher_.aim({in_.out, in_.x}, next);
      prefetch_rows({in_.pre, in_.post, in_.res, out_.pre, out_.post, out_.res, out_.saved}, next);
      run_tile(tile);
    });
  }

 private:
  /// Where the last chunk begins. It is as long as it can be, since the collapse finds it in
  /// scratch.
  int64_t last_chunk() const {
    return round_up(std::max<int64_t>(sizes_.channels - chunk_channels(n_), 0), 4 * kMaxLanes);
  }

  void run_tile(Range tile) {
    if (in_.phi) {
      std::fill_n(mappings_.saved.begin(), sizes_.maps + 1, TileRow{});
      squares_ = {};
    }
    const auto pass = [&](Range channels) HWY_ATTR {
      for (int64_t t = 0; t < tile.size(); ++t) {
        in_.phi ? enter<true>(tile, t, channels) : enter<false>(tile, t, channels);
      }
      if (!in_.phi) return;
      projection_.add(scratch_.y, tile.size(), channels, mappings_.saved.data(), prefetcher_);
    };
    for_blocks({0, last_chunk()}, chunk_channels(n_), pass);
    pass({last_chunk(), sizes_.channels});
    if (in_.phi) map(tile);
    for (int64_t t = 0; out_.block_in && t < tile.size(); ++t) {
      float* collapsed = scratch_.collapsed[in_.pre ? t : 0];
      if (!in_.pre) collapse(tile, t, collapsed);
      write_block_in(collapsed, tile.begin + t);
    }
  }

  /// The streams y, rounded as they are in memory.
  template <class Source, class At>
  static HWY_INLINE Streams<N> as_stored(const Source& source, At at) {
    Streams<N> y = source.streams(at);
    if constexpr (Source::kTerms > N) round_to<T>(source.n, y);
    return y;
  }

  /// Passes some channels of a token's y to every stage that needs them.
  template <bool kProjects>
  HWY_NOINLINE HWY_FLATTEN void enter(Range tile, int64_t t, Range channels) {
    const StreamCount<N> n = n_;  // Vector stores may alias anything but a local.
    const int64_t token = tile.begin + t;
    const auto output = writer_.begin(token, channels);
    const ScratchStreams<N> scratch_y{n, scratch_.y + t * kChunkStride, channels.begin};
    float* collapsed = in_.pre ? scratch_.collapsed[t] : nullptr;
    const Streams<N> pre = mappings_.collapse_weights(in_, tile, t);
    const bool in_pairs = sizes_.in_pairs;
    Vec squares = zero();
    with_source<T>(n, in_, token, [&]<class Source>(const Source& source) INLINED {
      // The projection has the more time to spare for prefetching.
      for_vectors<kProjects ? lines_of<T>(2) : lines_of<T>(Source::kTerms)>(
          channels, prefetcher_, [&](auto at) INLINED {
            source.prefetch(at.index);
            const Streams<N> y = as_stored(source, at);
            if constexpr (Source::kTerms > N) output.write(y, at);
            if (collapsed != nullptr) store(weighted_sum(n, y, pre), collapsed + at.index);
            if (!kProjects) return;
            if (std::is_same_v<T, Bf16> && in_pairs) {
              scratch_y.write_pairs(y, at);
            } else {
              scratch_y.write(y, at);
            }
            squares = hn::Add(squares, weighted_sum(n, y, y));
          });
    });
    writer_.end(token, channels);
    squares_[t] += sum_lanes(squares);
  }

  void map(Range tile) {
    auto& z = mappings_.saved;
    for (int64_t t = 0; t < kTile; ++t) {
      z[sizes_.maps][t] = inverse_rms(squares_[t], n_ * sizes_.channels, options_.norm_eps);
    }
    for (int64_t m = 0; m < sizes_.maps; ++m) {
      for (int64_t t = 0; t < kTile; ++t) z[m][t] *= z[sizes_.maps][t];
    }
    mappings_.map_pre();
    mappings_.map_post_and_res();
    write_columns(z.data(), out_.saved, tile);
    write_columns(&mappings_.values[0], out_.pre, tile);
    write_columns(&mappings_.values[mappings_.first_post()], out_.post, tile);
    write_columns(&mappings_.values[mappings_.first_res()], out_.res, tile);
  }

  HWY_NOINLINE HWY_FLATTEN void collapse(Range tile, int64_t t, float* collapsed) {
    const StreamCount<N> n = n_;
    const Streams<N> pre = mappings_.collapse_weights(in_, tile, t);
    const ScratchStreams<N> scratch_y{n, scratch_.y + t * kChunkStride, last_chunk()};
    const bool in_pairs = std::is_same_v<T, Bf16> && sizes_.in_pairs;
    for_vectors<1>({scratch_y.first_channel, sizes_.channels}, prefetcher_, [&](auto at) INLINED {
      const Streams<N> y = in_pairs ? scratch_y.read_pairs(at) : scratch_y.read(at);
      store(weighted_sum(n, y, pre), collapsed + at.index);
    });
    with_source<T>(n, in_, tile.begin + t, [&](const auto& source) INLINED {
      for_vectors<1>({0, scratch_y.first_channel}, prefetcher_, [&](auto at) INLINED {
        store(weighted_sum(n, as_stored(source, at), pre), collapsed + at.index);
      });
    });
  }

  HWY_NOINLINE HWY_FLATTEN void write_block_in(const float* collapsed, int64_t token) const {
    const int64_t channels = sizes_.channels;
    const float* norm_weight = row(in_.norm_weight);
    T* to = row<T>(out_.block_in, token);
    const Vec scale =
        splat(norm_weight == nullptr
                  ? 1
                  : inverse_rms(dot(collapsed, collapsed, channels), channels, options_.norm_eps));
    for_vectors(channels, [&](auto at) INLINED {
      const Vec u = load(collapsed + at.index);
      store(norm_weight == nullptr ? u : hn::Mul(hn::Mul(u, scale), load(norm_weight, at)), to, at);
    });
  }

  const MhcOptions& options_;
  const MhcInputs& in_;
  const MhcOutputs& out_;
  MhcSizes sizes_;
  StreamCount<N> n_;
  const Projection& projection_;
  ForwardScratch scratch_;
  Prefetcher prefetcher_;
  Mappings<N> mappings_;
  TileRow squares_{};
  StreamWriter<N, T> writer_;
};

void mhc_forward(const MhcOptions& options, const MhcInputs& in, const MhcOutputs& out,
                 Address workspace) {
  const MhcSizes sizes(options, in);
  WorkspaceAllocator allocator(workspace);
  const ForwardWorkspace buffers(sizes, thread_count(), allocator);
  with_streams(sizes, [&]<int N, class T>() HWY_ATTR {
    if (in.phi) buffers.projection.pack(in.phi);
    parallel_for(sizes.tokens, kTile, [&](Range share, int thread) HWY_ATTR {
      MhcForwardPass<N, T>(options, in, out, buffers, thread).run(share);
    });
  });
}

}  // namespace braid::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace braid::cpu {

HWY_EXPORT(mhc_forward);

int64_t mhc_forward_workspace(const MhcOptions& options, const MhcInputs& in, int threads) {
  return workspace_bytes_aligned<HWY_NAMESPACE::ForwardWorkspace>(
      kAlignment, HWY_NAMESPACE::MhcSizes(options, in), threads);
}

void mhc_forward(const MhcOptions& options, const MhcInputs& in, const MhcOutputs& out,
                 Address workspace) {
  HWY_DYNAMIC_DISPATCH(mhc_forward)(options, in, out, workspace);
}

}  // namespace braid::cpu
#endif
