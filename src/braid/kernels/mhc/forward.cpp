#include "braid/kernels/mhc/mhc.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "braid/kernels/mhc/forward.cpp"
#include <hwy/foreach_target.h>

#include "braid/kernels/mhc/projection-inl.h"

HWY_BEFORE_NAMESPACE();
namespace braid::kernels::HWY_NAMESPACE {

struct ForwardScratch {
  Rows y;            ///< The chunk that the projection reads.
  float* collapsed;  ///< One token's block input, before its norm.

  ForwardScratch(const MhcSizes& sizes, Carver& carver)
      : y(sizes.carve_chunk(carver)), collapsed(carver.floats(sizes.padded_channels())) {}
};

struct ForwardLayout {
  Projection projection;
  PerThread<ForwardScratch> scratch;

  ForwardLayout(const MhcSizes& sizes, int threads, Carver& carver)
      : projection(sizes, carver), scratch(threads, carver, sizes) {}
};

/// One thread's forward pass.
template <int N, class T>
class Forward {
 public:
  Forward(const MhcOptions& options, const MhcInputs& in, const MhcOutputs& out,
          const ForwardLayout& layout, int thread)
      : options_(options),
        in_(in),
        out_(out),
        sizes_(options, in),
        projection_(layout.projection),
        scratch_(layout.scratch.of(thread, sizes_)),
        mappings_(options, in) {}

  void run(Range tile) {
    if (in_.phi) map(tile);
    for (int64_t t = 0; t < tile.size(); ++t) {
      if (!in_.phi && in_.out) enter(tile.begin + t, {0, sizes_.channels}, nullptr);
      if (out_.block_in) collapse_token(tile, t);
    }
  }

 private:
  void map(Range tile) {
    auto& z = mappings_.saved;
    z.fill({});
    TileRow squares{};
    for_blocks({0, sizes_.channels}, kChunk, [&](Range channels) HWY_ATTR {
      for (int64_t t = 0; t < tile.size(); ++t) {
        squares[t] += enter(tile.begin + t, channels, scratch_.y[t]);
      }
      projection_.add(scratch_.y, tile.size(), channels, z.data());
    });
    for (int64_t t = 0; t < kTile; ++t) {
      z[sizes_.maps][t] = inverse_rms(squares[t], N * sizes_.channels, options_.norm_eps);
    }
    for (int64_t m = 0; m < sizes_.maps; ++m) {
      for (int64_t t = 0; t < kTile; ++t) z[m][t] *= z[sizes_.maps][t];
    }
    mappings_.map_pre();
    mappings_.map_post_and_res();
    write_columns(z.data(), out_.saved, tile);
    write_columns(&mappings_.values[0], out_.pre, tile);
    write_columns(&mappings_.values[Mappings<N>::kPost], out_.post, tile);
    write_columns(&mappings_.values[Mappings<N>::kRes], out_.res, tile);
  }

  /// Writes some channels of a token's y, if it is an output. With a `kept` row it also copies them
  /// there, and returns the sum of their squares.
  HWY_NOINLINE HWY_FLATTEN float enter(int64_t token, Range channels, float* kept) const {
    T* to = row<T>(out_.y, token);
    const int64_t stride = sizes_.channels;
    Streams<N> squares = zeros<N>();
    with_source<N, T>(in_, token, [&](const auto& source) HWY_ATTR {
      for_vectors(channels, [&](auto at) HWY_ATTR {
        const Streams<N> y = source(at);
        if (to != nullptr)
          unroll<N>([&](int i) HWY_ATTR { store_exact(y[i], to + i * stride, at); });
        if (kept == nullptr) return;
        unroll<N>([&](int i) HWY_ATTR {
          store(y[i], kept + (at.index - channels.begin) * N + i * kLanes);
          squares[i] = hn::MulAdd(y[i], y[i], squares[i]);
        });
      });
    });
    unroll<N - 1>([&](int i) HWY_ATTR { squares[0] = hn::Add(squares[0], squares[i + 1]); });
    return sum_lanes(squares[0]);
  }

  HWY_NOINLINE HWY_FLATTEN void collapse_token(Range tile, int64_t t) const {
    const int64_t channels = sizes_.channels;
    const StoredStreams<N, T> y{row<T>(in_.out ? out_.y : in_.x, tile.begin + t), channels};
    const Streams<N> pre = collapse_weights<N>(in_, mappings_, tile, t);
    T* to = row<T>(out_.block_in, tile.begin + t);
    if (!in_.gain) {
      for_vectors(channels, [&](auto at) HWY_ATTR { store(collapse<N>(y(at), pre), to, at); });
      return;
    }
    float* collapsed = scratch_.collapsed;
    Vec squares = zero();
    for_vectors(channels, [&](auto at) HWY_ATTR {
      const Vec u = collapse<N>(y(at), pre);
      store(u, collapsed + at.index);
      squares = hn::MulAdd(u, u, squares);
    });
    const Vec scale = splat(inverse_rms(sum_lanes(squares), channels, options_.norm_eps));
    const float* gain = row(in_.gain);
    for_vectors(channels, [&](auto at) HWY_ATTR {
      store(hn::Mul(hn::Mul(load(collapsed + at.index), scale), load(gain, at)), to, at);
    });
  }

  const MhcOptions& options_;
  const MhcInputs& in_;
  const MhcOutputs& out_;
  MhcSizes sizes_;
  const Projection& projection_;
  ForwardScratch scratch_;
  Mappings<N> mappings_;
};

void mhc_forward(const MhcOptions& options, const MhcInputs& in, const MhcOutputs& out,
                 Address workspace) {
  const MhcSizes sizes(options, in);
  Carver carver(workspace);
  const ForwardLayout layout(sizes, thread_count(), carver);
  with_streams(sizes, [&]<int N, class T>() HWY_ATTR {
    if (in.phi) layout.projection.pack(in.phi);
    parallel_for(sizes.tokens, kTile, [&](Range share, int thread) HWY_ATTR {
      Forward<N, T> forward(options, in, out, layout, thread);
      for_blocks(share, kTile, [&](Range tile) HWY_ATTR { forward.run(tile); });
    });
  });
}

}  // namespace braid::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace braid::kernels {

HWY_EXPORT(mhc_forward);

int64_t mhc_forward_workspace(const MhcOptions& options, const MhcInputs& in, int threads) {
  return carved_bytes<HWY_NAMESPACE::ForwardLayout>(HWY_NAMESPACE::MhcSizes(options, in), threads);
}

void mhc_forward(const MhcOptions& options, const MhcInputs& in, const MhcOutputs& out,
                 Address workspace) {
  HWY_DYNAMIC_DISPATCH(mhc_forward)(options, in, out, workspace);
}

}  // namespace braid::kernels
#endif
