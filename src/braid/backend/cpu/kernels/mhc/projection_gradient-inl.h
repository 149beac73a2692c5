// The two gradients of the matmul of a tile's streams with phi.

#if defined(BRAID_CPU_MHC_PROJECTION_GRADIENT_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef BRAID_CPU_MHC_PROJECTION_GRADIENT_INL_H
#undef BRAID_CPU_MHC_PROJECTION_GRADIENT_INL_H
#else
#define BRAID_CPU_MHC_PROJECTION_GRADIENT_INL_H
#endif

#include "braid/backend/cpu/kernels/mhc/projection-inl.h"

HWY_BEFORE_NAMESPACE();
namespace braid::cpu::HWY_NAMESPACE {

/// With g the gradient of z: dy gets g phi, and d_phi += g' y. Phi and the sums of d_phi lie in
/// panels of all rows by kPanel columns.
///
/// A thread with many tokens sums d_phi in a copy of its own. Where those copies would be larger
/// than the streams, the threads keep g and y instead, and afterwards share out the columns.
class ProjectionGradient {
 public:
  ProjectionGradient(const MhcSizes& sizes, int threads, WorkspaceAllocator& allocator)
      : sizes_(sizes),
        tiles_(ceil_div(sizes.tokens, kTile)),
        phi_rows_(sizes.in_pairs ? ceil_div(sizes.maps, 2) : sizes.maps),
        columns_(round_up(sizes.streams * sizes.padded_channels(), 4 * kMaxLanes)),
        size_(sizes.maps * columns_),
        copies_(threads),
        packed_(allocator.floats(size_)) {
    const int64_t kept = size_ + tiles_ * kTile * (columns_ + sizes.maps);
    partials_ = allocator.floats(std::min(threads * size_, kept));
    if (threads * size_ <= kept) return;
    copies_ = 1;
    defers_ = true;
  }

  void pack(const View& phi) const;

  void clear(int thread) const {
    if (!defers_) std::fill_n(partials_ + thread * size_, size_, 0.0F);
  }

  /// Writes g phi into `dy`, a chunk of a tile. Past the tile's tokens, g must be zero.
  void project_back(const TileRow* g, float* dy, Range channels, Prefetcher& prefetcher) const;

  /// Adds g' y for a chunk `y` of the `tile`. In pairs, a row of it holds two tokens.
  void add(const TileRow* g, float* y, Range tile, Range channels, int thread,
           Prefetcher& prefetcher) const;

  void write(const View& d_phi) const;

 private:
  static constexpr int64_t kPanel = kMatmulWidth * kLanes;
  static constexpr int64_t kMostMaps = Mappings<kMaxStreams>::kMaps;

  static int64_t place(int64_t m, int64_t rows, int64_t column) {
    return (column / kPanel * rows + m) * kPanel + column % kPanel;
  }

  template <class Fma>
  void project_back_with(const TileRow* g, float* dy, Range channels, Prefetcher& prefetcher) const;
  template <class Fma>
  void add_with(const TileRow* g, float* y, Range tile, Range channels, int thread,
                Prefetcher& prefetcher) const;

  /// The kept streams are [panel, word, column], and the kept g is [row, word].
  int64_t words() const { return tiles_ * kTile / (sizes_.in_pairs ? 2 : 1); }
  float* kept_streams() const { return partials_ + size_; }
  float* kept_g() const { return kept_streams() + tiles_ * kTile * columns_; }
  template <class Fma>
  void sum_kept() const;

  MhcSizes sizes_;
  int64_t tiles_, phi_rows_, columns_, size_, copies_;
  bool defers_ = false;
  float* packed_;
  float* partials_ = nullptr;
};

}  // namespace braid::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
