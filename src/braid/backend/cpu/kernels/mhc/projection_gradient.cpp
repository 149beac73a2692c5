#include "braid/backend/cpu/kernels/kernels.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "braid/backend/cpu/kernels/mhc/projection_gradient.cpp"
#include <hwy/foreach_target.h>

#include "braid/backend/cpu/kernels/mhc/projection_gradient-inl.h"

HWY_BEFORE_NAMESPACE();
namespace braid::cpu::HWY_NAMESPACE {

void ProjectionGradient::pack(const View& phi) const {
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

template <class Fma>
HWY_NOINLINE void ProjectionGradient::project_back_with(const TileRow* g, float* dy, Range channels,
                                                        Prefetcher& prefetcher) const {
  const int64_t depth = phi_rows_;
  const Range columns = columns_of(channels, sizes_.streams);
  cover<kMatmulWidth, 1>(columns.size() / kLanes, [&](auto width, int64_t v) INLINED {
    PrefetchCursor ahead = prefetcher.take(depth * ceil_div(kTile, 6));
    strip_matmul<width(), Fma>({g->data(), 1, kTile},
                               {packed_ + place(0, depth, columns.begin + v * kLanes), kPanel},
                               {dy + v * kLanes, kChunkStride}, kTile, depth, Write::Overwrite,
                               [&]() INLINED { ahead.tick<1>(); });
  });
}

void ProjectionGradient::project_back(const TileRow* g, float* dy, Range channels,
                                      Prefetcher& prefetcher) const {
  if (!sizes_.in_pairs) return project_back_with<FloatFma>(g, dy, channels, prefetcher);
  std::array<TileRow, kMostMaps / 2> pairs;
  for (int64_t m = 0; m < sizes_.maps; m += 2) {
    for_vectors(kTile, [&](auto at) INLINED {
      const Vec next = m + 1 < sizes_.maps ? load(g[m + 1].data(), at) : zero();
      store(make_pairs(load(g[m].data(), at), next), pairs[m / 2].data(), at);
    });
  }
  project_back_with<PairFma>(pairs.data(), dy, channels, prefetcher);
}

template <class Fma>
HWY_NOINLINE void ProjectionGradient::add_with(const TileRow* g, float* y, Range tile,
                                               Range channels, int thread,
                                               Prefetcher& prefetcher) const {
  constexpr int64_t kDepth = kTile / Fma::kSteps;
  const int64_t maps = sizes_.maps, first_word = tile.begin / Fma::kSteps;
  const Range columns = columns_of(channels, sizes_.streams);
  std::fill(y + ceil_div(tile.size(), Fma::kSteps) * kChunkStride, y + kDepth * kChunkStride, 0.0F);
  if (defers_) {
    for (int64_t m = 0; m < maps; ++m)
      std::copy_n(g[m].data(), kDepth, kept_g() + m * words() + first_word);
    for (int64_t i = 0; i < kDepth; ++i) {
      for (int64_t column = columns.begin; column < columns.end; column += kLanes) {
        store(load(y + i * kChunkStride + column - columns.begin),
              kept_streams() + place(first_word + i, words(), column));
      }
    }
    return;
  }
  cover<kMatmulWidth, 1>(columns.size() / kLanes, [&](auto width, int64_t v) INLINED {
    PrefetchCursor ahead = prefetcher.take(kDepth * ceil_div(maps, 6));
    float* sums = partials_ + thread * size_ + place(0, maps, columns.begin + v * kLanes);
    strip_matmul<width(), Fma>({g->data(), kTile, 1}, {y + v * kLanes, kChunkStride},
                               {sums, kPanel}, maps, kDepth, Write::Accumulate,
                               [&]() INLINED { ahead.tick<1>(); });
  });
}

void ProjectionGradient::add(const TileRow* g, float* y, Range tile, Range channels, int thread,
                             Prefetcher& prefetcher) const {
  if (!sizes_.in_pairs) return add_with<FloatFma>(g, y, tile, channels, thread, prefetcher);
  std::array<TileRow, kMostMaps> pairs{};
  for (int64_t m = 0; m < sizes_.maps; ++m) {
    for (int64_t t = 0; t < kTile; t += kLanes)
      PairFma::store_steps(load(&g[m][t]), pairs[m].data(), t);
  }
  add_with<PairFma>(pairs.data(), y, tile, channels, thread, prefetcher);
}

template <class Fma>
void ProjectionGradient::sum_kept() const {
  const int64_t columns = columns_of({0, sizes_.channels}, sizes_.streams).end;
  parallel_for(columns, kPanel, [&](Range share, int) HWY_ATTR {
    for_blocks(share, kPanel, [&](Range panel) HWY_ATTR {
      tile_matmul<Fma>({kept_g(), words(), 1},
                       {kept_streams() + place(0, words(), panel.begin), kPanel},
                       {partials_ + place(0, sizes_.maps, panel.begin), kPanel}, sizes_.maps,
                       panel.size(), tiles_ * kTile, Write::Overwrite);
    });
  });
}

void ProjectionGradient::write(const View& d_phi) const {
  if (defers_) sizes_.in_pairs ? sum_kept<PairFma>() : sum_kept<FloatFma>();
  for_phi_vectors(
      sizes_, [*this, to = row(d_phi)](int64_t m, int64_t stream, auto at, int64_t first) INLINED {
        const int64_t column = at.index * sizes_.streams + stream * kLanes;
        const float* partial = partials_ + place(m, sizes_.maps, column);
        Vec sum = zero();
        for (int64_t copy = 0; copy < copies_; ++copy)
          sum = hn::Add(sum, load(partial + copy * size_));
        store(sum, to + first, at);
      });
}

}  // namespace braid::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
