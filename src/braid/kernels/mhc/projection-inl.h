// The product of a tile's streams with phi, and its two gradients. Phi has few rows and is read
// once for every tile, so each call first packs it in the order in which it will be read.

#if defined(BRAID_KERNELS_MHC_PROJECTION_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef BRAID_KERNELS_MHC_PROJECTION_INL_H
#undef BRAID_KERNELS_MHC_PROJECTION_INL_H
#else
#define BRAID_KERNELS_MHC_PROJECTION_INL_H
#endif

#include "braid/kernels/mhc/mappings-inl.h"

HWY_BEFORE_NAMESPACE();
namespace braid::kernels::HWY_NAMESPACE {

/// Calls `body(m, column, at, first)` for every vector of phi, on all threads: it lies at `at` from
/// element `first` on, and belongs in row m at that column of a chunk's order.
template <class Body>
void for_phi_vectors(const MhcSizes& sizes, const Body& body) {
  parallel_for(sizes.channels, 4 * kMaxLanes, [&](Range share, int) HWY_ATTR {
    for_blocks(share, 4 * kMaxLanes, [&, sizes](Range channels) HWY_ATTR {
      for (int64_t m = 0; m < sizes.maps; ++m) {
        for (int64_t s = 0; s < sizes.streams; ++s) {
          for_vectors(channels, [&](auto at) INLINED {
            body(m, at.index * sizes.streams + s * kLanes, at,
                 (m * sizes.streams + s) * sizes.channels);
          });
        }
      }
    });
  });
}

/// z = y phi'. A row of phi for each lane would leave lanes empty, and a channel for each lane
/// would need a load for every other multiplication. So a vector holds four channels of several
/// rows, and meets the same four channels of one token, repeated.
class Projection {
 public:
  Projection(const MhcSizes& sizes, Carver& carver)
      : sizes_(sizes),
        columns_(sizes.streams * sizes.padded_channels()),
        packed_(carver.floats(round_up(sizes.maps, kMostGroupRows) * columns_)) {}

  void pack(const View& phi) const {
    for_phi_vectors(sizes_, [*this, from = row(phi)](int64_t m, int64_t column, auto at,
                                                     int64_t first) INLINED {
      std::array<float, kLanes> lanes;
      store(load(from + first, at), lanes.data());
      float* to = group(m / kGroupRows, column) + m % kGroupRows * kDepth;
      for (int64_t i = 0; i < kLanes; i += kDepth) {
        std::copy_n(&lanes[i], kDepth, to + i * kGroupRows);
      }
    });
  }

  /// Adds the part of z that comes from one chunk `y` of `tokens` tokens.
  void add(const float* y, int64_t tokens, Range channels, TileRow* z, Prefetcher& prefetcher) const {
    const Range columns = sizes_.columns_of(channels);
    for_blocks({0, sizes_.maps}, kGroupRows, [&](Range maps) HWY_ATTR {
      const float* phi = group(maps.begin / kGroupRows, columns.begin);
      for_blocks({0, tokens}, kTokens, [&](Range some) HWY_ATTR {
        cover<kVectors, 2, 1>(
            ceil_div(maps.size(), kRowsInVector), [&](auto width, int64_t) HWY_ATTR {
              add_group<width()>(y + some.begin * kChunkStride, phi, columns.size(), some, maps, z, prefetcher);
            });
      });
    });
  }

 private:
  static constexpr int64_t kDepth = std::min<int64_t>(4, kLanes);
  static constexpr int64_t kRowsInVector = kLanes / kDepth;
  static constexpr int kVectors = 3;
  static constexpr int kTokens = kManyRegisters ? 8 : 4;
  static constexpr int64_t kGroupRows = kVectors * kRowsInVector;
  static constexpr int64_t kMostGroupRows = kVectors * kMaxLanes / 4;

  float* group(int64_t index, int64_t column) const {
    return packed_ + (index * columns_ + column) * kGroupRows;
  }

  /// Lanes for tokens or rows that do not exist compute on stale bytes, and are dropped.
  template <int kWidth>
  static HWY_NOINLINE HWY_FLATTEN void add_group(const float* y, const float* phi, int64_t columns,
                                                 Range tokens, Range maps, TileRow* z, Prefetcher& prefetcher) {
    Ahead ahead = prefetcher.take(columns / kDepth);
    auto sums = zeros<kTokens * kWidth>();
#pragma GCC unroll 2
    for (int64_t k = 0; k < columns; k += kDepth) {
      ahead.tick<1>();
      std::array<Vec, kWidth> weights;
      unroll<kWidth>([&](int v) INLINED { weights[v] = load(phi + k * kGroupRows + v * kLanes); });
      unroll<kTokens>([&](int t) INLINED {
        const Vec channels = hn::LoadDup128(Floats{}, y + t * kChunkStride + k);
        unroll<kWidth>([&](int v) INLINED {
          sums[t * kWidth + v] = hn::MulAdd(channels, weights[v], sums[t * kWidth + v]);
        });
      });
    }
    std::array<float, kLanes * kTokens * kWidth> totals;
    unroll<kTokens * kWidth>([&](int i) INLINED {
      Vec sum = sums[i];
#if HWY_TARGET != HWY_SCALAR
      sum = hn::Add(sum, hn::Shuffle2301(sum));
      sum = hn::Add(sum, hn::Shuffle1032(sum));
#endif
      store(sum, &totals[i * kLanes]);
    });
    for (int64_t t = 0; t < tokens.size(); ++t) {
      for (int64_t m = 0; m < maps.size(); ++m) {
        z[maps.begin + m][tokens.begin + t] += totals[t * kWidth * kLanes + m * kDepth];
      }
    }
  }

  MhcSizes sizes_;
  int64_t columns_;
  float* packed_;
};

/// With g the gradient of z: dy += g phi, and d_phi += g' y. Phi, and each thread's partial sum of
/// d_phi, lie in panels of all rows by kPanel columns.
class ProjectionGradient {
 public:
  ProjectionGradient(const MhcSizes& sizes, int threads, Carver& carver)
      : sizes_(sizes),
        threads_(threads),
        size_(sizes.maps * round_up(sizes.streams * sizes.padded_channels(), 4 * kMaxLanes)),
        packed_(carver.floats(size_)),
        partials_(carver.floats(threads * size_)) {}

  void pack(const View& phi) const {
    for_phi_vectors(sizes_,
                    [*this, from = row(phi)](int64_t m, int64_t column, auto at, int64_t first) INLINED { store(load(from + first, at), packed_ + place(m, column)); });
  }

  void clear(int thread) const { std::fill_n(partials_ + thread * size_, size_, 0.0F); }

  /// `y` is a chunk, and the chunk of its gradient follows it.
  HWY_NOINLINE void add(const TileRow* g, float* y, int64_t tokens, Range channels, int thread, Prefetcher& prefetcher) const {
    const Scalars by_map{g->data(), kTile, 1};
    const int64_t maps = sizes_.maps;
    const Range columns = sizes_.columns_of(channels);
    const int64_t steps = maps * ceil_div(kTile, 6) + tokens * ceil_div(maps, 6);
    cover<kProductWidth, 1>(columns.size() / kLanes, [&](auto width, int64_t v) INLINED {
      const int64_t first = place(0, columns.begin + v * kLanes);
      const Rows chunk{y + v * kLanes, kChunkStride};
      Ahead ahead = prefetcher.take(steps);
      const auto tick = [&]() INLINED { ahead.tick<1>(); };
      strip_product<width()>(by_map.transposed(), {packed_ + first, kPanel}, chunk.from(kTile), kTile, maps, Write::Accumulate, tick);
      strip_product<width()>(by_map, chunk, {partials_ + thread * size_ + first, kPanel}, maps, tokens, Write::Accumulate, tick);
    });
  }

  void write(const View& d_phi) const {
    for_phi_vectors(sizes_, [*this, to = row(d_phi)](int64_t m, int64_t column, auto at,
                                                     int64_t first) INLINED {
      const float* partial = partials_ + place(m, column);
      Vec sum = zero();
      for (int thread = 0; thread < threads_; ++thread) {
        sum = hn::Add(sum, load(partial + thread * size_));
      }
      store(sum, to + first, at);
    });
  }

 private:
  static constexpr int64_t kPanel = kProductWidth * kLanes;

  int64_t place(int64_t m, int64_t column) const {
    return (column / kPanel * sizes_.maps + m) * kPanel + column % kPanel;
  }

  MhcSizes sizes_;
  int threads_;
  int64_t size_;
  float* packed_;
  float* partials_;
};

}  // namespace braid::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
