// The two gradients of the product of a tile's streams with phi.

#if defined(BRAID_KERNELS_MHC_PROJECTION_GRADIENT_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef BRAID_KERNELS_MHC_PROJECTION_GRADIENT_INL_H
#undef BRAID_KERNELS_MHC_PROJECTION_GRADIENT_INL_H
#else
#define BRAID_KERNELS_MHC_PROJECTION_GRADIENT_INL_H
#endif

#include "braid/kernels/mhc/projection-inl.h"

HWY_BEFORE_NAMESPACE();
namespace braid::kernels::HWY_NAMESPACE {

/// With g the gradient of z: dy += g phi, and d_phi += g' y. Phi, and each thread's partial sum of
/// d_phi, lie in panels of all rows by kPanel columns.
class ProjectionGradient {
 public:
  ProjectionGradient(const MhcSizes& sizes, int threads, Carver& carver)
      : sizes_(sizes),
        threads_(std::min<int64_t>(threads, ceil_div(sizes.tokens, kTile))),
        phi_rows_(sizes.in_pairs ? ceil_div(sizes.maps, 2) : sizes.maps),
        size_(sizes.maps * round_up(sizes.streams * sizes.padded_channels(), 4 * kMaxLanes)),
        packed_(carver.floats(size_)),
        partials_(carver.floats(threads_ * size_)) {}

  void pack(const View& phi) const {
    for_phi_vectors(sizes_, [*this, from = row(phi), stride = phi.columns](
                                int64_t m, int64_t stream, auto at, int64_t first) INLINED {
      const int64_t column = at.index * sizes_.streams + stream * kLanes;
      if (!sizes_.in_pairs) {
        store(load(from + first, at), packed_ + place(m, phi_rows_, column));
      } else if (m % 2 == 0) {
        const Vec next = m + 1 < sizes_.maps ? load(from + first + stride, at) : zero();
        store(make_pairs(load(from + first, at), next), packed_ + place(m / 2, phi_rows_, column));
      }
    });
  }

  void clear(int thread) const { std::fill_n(partials_ + thread * size_, size_, 0.0F); }

  /// `y` is a chunk, and the chunk of its gradient follows it. Past `tokens`, g must be zero.
  void add(const TileRow* g, float* y, int64_t tokens, Range channels, int thread,
           Prefetcher& prefetcher) const {
    if (!sizes_.in_pairs)
      return add_with<FloatTerms>(g, g, y, tokens, channels, thread, prefetcher);
    // A lane holds two rows for the sum over rows, and tokens t and t + 8 for the sum over tokens.
    std::array<TileRow, kMostMaps / 2> by_rows;
    std::array<TileRow, kMostMaps> by_tokens;
    for (int64_t m = 0; m < sizes_.maps; ++m) {
      for_vectors(kTile / 2, [&](auto at) INLINED {
        store(make_pairs(load(&g[m][0], at), load(&g[m][kTile / 2], at)), by_tokens[m].data(), at);
      });
      for_vectors(m % 2 == 0 ? kTile : 0, [&](auto at) INLINED {
        const Vec next = m + 1 < sizes_.maps ? load(g[m + 1].data(), at) : zero();
        store(make_pairs(load(g[m].data(), at), next), by_rows[m / 2].data(), at);
      });
    }
    std::fill(y + tokens * kChunkStride, y + kChunkSize, 0.0F);
    add_with<PairTerms>(by_rows.data(), by_tokens.data(), y, kTile / 2, channels, thread,
                        prefetcher);
  }

  void write(const View& d_phi) const {
    for_phi_vectors(sizes_, [*this, to = row(d_phi)](int64_t m, int64_t stream, auto at,
                                                     int64_t first) INLINED {
      const int64_t column = at.index * sizes_.streams + stream * kLanes;
      const float* partial = partials_ + place(m, sizes_.maps, column);
      Vec sum = zero();
      for (int thread = 0; thread < threads_; ++thread)
        sum = hn::Add(sum, load(partial + thread * size_));
      store(sum, to + first, at);
    });
  }

 private:
  static constexpr int64_t kPanel = kProductWidth * kLanes;
  static constexpr int64_t kMostMaps = int64_t{kMaxStreams} * (kMaxStreams + 2);

  static int64_t place(int64_t m, int64_t rows, int64_t column) {
    return (column / kPanel * rows + m) * kPanel + column % kPanel;
  }

  template <class Terms>
  HWY_NOINLINE void add_with(const TileRow* g_for_dy, const TileRow* g_for_phi, float* y,
                             int64_t tokens, Range channels, int thread,
                             Prefetcher& prefetcher) const {
    const int64_t maps = sizes_.maps;
    const int64_t phi_rows = phi_rows_;
    const Range columns = columns_of(channels, sizes_.streams);
    const int64_t steps = phi_rows * ceil_div(kTile, 6) + tokens * ceil_div(maps, 6);
    alignas(kAlignment) std::array<float, kTile / 2 * kPanel> pairs;
    cover<kProductWidth, 1>(columns.size() / kLanes, [&](auto width, int64_t v) INLINED {
      constexpr int kWidth = decltype(width)::value;
      const int64_t column = columns.begin + v * kLanes;
      const Rows chunk{y + v * kLanes, kChunkStride};
      Rows streams = chunk;
      if constexpr (std::is_same_v<Terms, PairTerms>) {
        streams = {pairs.data(), kPanel};
        unroll<kTile / 2 * kWidth>([&](int i) INLINED {
          const float* low = chunk[i / kWidth] + i % kWidth * kLanes;
          store(make_pairs(load(low), load(low + kChunkSize / 2)),
                streams[i / kWidth] + i % kWidth * kLanes);
        });
      }
      Ahead ahead = prefetcher.take(steps);
      const auto tick = [&]() INLINED { ahead.tick<1>(); };
      strip_product<kWidth, Terms>({g_for_dy->data(), 1, kTile},
                                   {packed_ + place(0, phi_rows, column), kPanel},
                                   chunk.from(kTile), kTile, phi_rows, Write::Accumulate, tick);
      strip_product<kWidth, Terms>({g_for_phi->data(), kTile, 1}, streams,
                                   {partials_ + thread * size_ + place(0, maps, column), kPanel},
                                   maps, tokens, Write::Accumulate, tick);
    });
  }

  MhcSizes sizes_;
  int64_t threads_;  // Those that get a tile.

  int64_t phi_rows_;
  int64_t size_;
  float* packed_;
  float* partials_;
};

}  // namespace braid::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
