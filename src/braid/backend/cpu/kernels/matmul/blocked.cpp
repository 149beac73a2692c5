#include "braid/backend/cpu/kernels/matmul/blocked.h"

#include <hwy/aligned_allocator.h>

#include <vector>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "braid/backend/cpu/kernels/matmul/blocked.cpp"
#include <hwy/foreach_target.h>

#include "braid/backend/cpu/simd/packing-inl.h"

HWY_BEFORE_NAMESPACE();
namespace braid::cpu::HWY_NAMESPACE {

#if HWY_TARGET == HWY_AVX3

constexpr int64_t kSteps = PairFma::kSteps;
constexpr int64_t kTileRows = 6;
constexpr int64_t kPanel = kMatmulWidth * kLanes;  // The columns of a tile.
constexpr int64_t kStripRows = 16 * kTileRows;     // Of a transposed a: whole cache lines.
constexpr int64_t kBlockWords = 128 << 10;         // Of b: half of a second-level cache.

static_assert(kMostSteps / kSteps * kPanel <= kBlockWords);

struct PackedOperands {
  alignas(kAlignment) std::array<float, kBlockWords> b;
  alignas(kAlignment) std::array<float, kMostTransposedSteps / kSteps * kStripRows> a;
  alignas(kAlignment) std::array<float, kPanel * kPanel> staged;
};

PackedOperands& own_operands() {
  thread_local const auto operands = hwy::MakeUniqueAligned<PackedOperands>();
  return *operands;
}

/// The cache lines that a tile fetches while it multiplies. Fetched all at once, they would stall
/// it.
struct Lines {
  std::array<const char*, 256> list;
  int64_t count = 0;
};

/// Deals out the cache lines of a patch to so many tiles.
class Lookahead {
 public:
  template <class T>
  Lookahead(const Patch<T>& patch, int64_t tiles)
      : next_(reinterpret_cast<const char*>(patch.data)),
        stride_(patch.stride * sizeof(T)),
        bytes_(patch.columns * sizeof(T)),
        rows_(bytes_ > 0 ? patch.rows : 0),
        at_once_(ceil_div(rows_ * ceil_div(bytes_, kAlignment), tiles)) {}

  HWY_INLINE void deal(Lines& lines) {
    const int64_t end = std::min(lines.count + at_once_, std::ssize(lines.list));
    int64_t count = lines.count;
    while (count < end && rows_ > 0) {
      lines.list[count++] = next_ + offset_;
      offset_ += kAlignment;
      if (offset_ < bytes_) continue;
      offset_ = 0;
      next_ += stride_;
      --rows_;
    }
    lines.count = count;
  }

 private:
  const char* next_;
  int64_t stride_, bytes_, rows_, at_once_, offset_ = 0;
};

/// The part of some elements' sums that comes from some steps.
struct Block {
  Range rows, columns, steps;
};

/// A block of c = a b. It packs its part of b into panels that stay in the second-level cache, and
/// passes the rows of a over them. Only a transposed a needs packing.
class BlockMatmul {
 public:
  BlockMatmul(const MatmulOperand& a, const MatmulOperand& b, const View& c, Write write,
              const Block& block, const Block& next)
      : a_(a),
        b_(b),
        c_(c),
        write_(block.steps.begin == 0 ? write : Write::Accumulate),
        block_(block),
        next_(next),
        words_(ceil_div(block.steps.size(), kSteps)) {}

  void run() {
    pack_b();
    with_type(c_.dtype, [&]<class Result>(Result) HWY_ATTR {
      a_.transposed ? pass_rows<Result, true>() : pass_rows<Result, false>();
    });
  }

 private:
  /// All of it is one function, since passing a tile's operands through memory would wait for the
  /// stores of the tile before.
  template <class Result, bool kTransposed>
  HWY_NOINLINE HWY_FLATTEN void pass_rows() const {
    constexpr int64_t kHeight = kTransposed ? kStripRows : kTileRows;
    Lookahead next_b(patch(b_, next_.steps, next_.columns), tiles_in(block_.rows));
    for (int64_t top = block_.rows.begin; top < block_.rows.end; top += kHeight) {
      const Range strip = intersect({top, top + kHeight}, block_.rows);
      const Block& later = strip.end < block_.rows.end ? block_ : next_;
      const int64_t first = strip.end < block_.rows.end ? strip.end : next_.rows.begin;
      const Range next = intersect({first, first + kHeight}, later.rows);
      Lookahead next_a(patch(a_, next, later.steps), tiles_in(strip));
      Lookahead next_c(Patch<Result>(c_, next, later.columns), tiles_in(strip));
      const Patch<Bf16> own = patch(a_, strip, block_.steps);
      ScalarMatrix a{reinterpret_cast<const float*>(own.data), own.stride / kSteps, 1};
      if constexpr (kTransposed) {
        pack_across<PairFma>(own, {packed_.a.data(), kStripRows});
        a = {packed_.a.data(), 1, kStripRows};
      }
      for (int64_t r = strip.begin; r < strip.end; r += kTileRows) {
        for (int64_t left = block_.columns.begin; left < block_.columns.end; left += kPanel) {
          const Patch<Result> c(c_, intersect({r, r + kTileRows}, strip),
                                intersect({left, left + kPanel}, block_.columns));
          if (c.rows < kTileRows || c.columns < kPanel) {
            small_tile(a, panel(left), c);
            continue;
          }
          Lines lines;
          lines.list[0] = reinterpret_cast<const char*>(c.data);  // In case none is dealt.
          next_a.deal(lines);
          next_c.deal(lines);
          next_b.deal(lines);
          tile(a, panel(left), c, lines);
        }
        a.data += kTileRows * a.row_stride;
      }
    }
  }

  /// Some of an operand, as it lies in memory.
  static Patch<Bf16> patch(const MatmulOperand& of, Range rows, Range columns) {
    return {of.view, of.transposed ? columns : rows, of.transposed ? rows : columns};
  }

  int64_t tiles_in(Range rows) const {
    return ceil_div(rows.size(), kTileRows) * ceil_div(block_.columns.size(), kPanel);
  }

  VectorRows panel(int64_t column) const {
    return {&packed_.b[(column - block_.columns.begin) * round_up(words_, 4)], kPanel};
  }

  void pack_b() const {
    for_blocks(block_.steps, (b_.transposed ? kPanel : 8) * kSteps, [&](Range steps) HWY_ATTR {
      for_blocks(block_.columns, kPanel, [&](Range columns) HWY_ATTR {
        const VectorRows to =
            panel(columns.begin).from((steps.begin - block_.steps.begin) / kSteps);
        if (!b_.transposed) return pack_across<PairFma>(patch(b_, steps, columns), to);
        const VectorRows staged{packed_.staged.data(), kPanel};
        pack_along<PairFma>(patch(b_, steps, columns), staged);
        transpose(staged, columns.size(), ceil_div(steps.size(), kSteps), to);
      });
    });
  }

  template <class Result>
  HWY_INLINE void tile(ScalarMatrix a, VectorRows b, Patch<Result> c, const Lines& lines) const {
    constexpr int kFraction = 16;  // The bits of a place in the list that follow the point.
    const int64_t step = (lines.count << kFraction) / words_;
    int64_t place = 0;
    const auto fetch = [&]() INLINED {
      __builtin_prefetch(lines.list[place >> kFraction], 0, 2);
      place += step;
    };
    auto sums = zeros<kTileRows * kMatmulWidth>();
    add_products<kTileRows, kMatmulWidth, PairFma>(a, b, words_, sums, fetch);
    const auto each = [&](const auto& body) INLINED {
      unroll<kTileRows * kMatmulWidth>([&](int i) INLINED {
        body(sums[i], c[i / kMatmulWidth], Whole{i % kMatmulWidth * kLanes});
      });
    };
    if (write_ == Write::Accumulate)
      each([](Vec& sum, Result* to, Whole at) INLINED { sum = hn::Add(sum, load(to, at)); });
    each([](Vec sum, Result* to, Whole at) INLINED { store(sum, to, at); });
  }

  /// A tile at the edge of c.
  template <class Result>
  HWY_NOINLINE void small_tile(ScalarMatrix a, VectorRows b, Patch<Result> c) const {
    const VectorRows sums{packed_.staged.data(), kPanel};
    tile_matmul<PairFma>(a, b, sums, c.rows, c.columns, words_ * kSteps, Write::Overwrite);
    for (int64_t r = 0; r < c.rows; ++r)
      for_vectors(c.columns,
                  [&](auto at) INLINED { store(load(sums[r] + at.index), c[r], at, write_); });
  }

  const MatmulOperand &a_, &b_;
  const View& c_;
  Write write_;
  Block block_, next_;
  int64_t words_;
  PackedOperands& packed_ = own_operands();
};

void blocked_matmul(const MatmulOperand& a, const MatmulOperand& b, const View& c, Write write) {
  const int64_t steps = a.columns();
  const int64_t most_steps = blocked_matmul_steps(a);
  const int64_t depth = round_up(ceil_div(steps, ceil_div(steps, most_steps)), 4 * kSteps);

  // Bands of c's columns lie end to end, so a thread gets whole ones and some rows of at most two
  // more. They are no wider than a square share, which packs and reads the least.
  const int64_t panels = ceil_div(c.columns, kPanel);
  const auto square = std::llround(2 * std::sqrt(c.size() / thread_count()) / kPanel);
  const int64_t fitting = kBlockWords / (depth / kSteps * kPanel);
  const int64_t bands = ceil_div(panels, std::max<int64_t>(std::min<int64_t>(fitting, square), 1));
  const int64_t units = ceil_div(c.rows, kTileRows);
  parallel_for(panels * units, [&](Range share, int) HWY_ATTR {
    std::vector<Block> own;
    for (int64_t band = 0; band < bands; ++band) {
      const Range some = split(panels, bands, band);
      const auto row_at = [&](int64_t place) {
        return (place - some.begin * units) / some.size() * kTileRows;
      };
      const Range rows = intersect({row_at(share.begin), row_at(share.end)}, {0, c.rows});
      if (rows.empty()) continue;
      const Range columns{some.begin * kPanel, std::min(some.end * kPanel, c.columns)};
      for_blocks({0, steps}, depth, [&](Range part) { own.push_back({rows, columns, part}); });
    }
    own.emplace_back();
    for (size_t i = 0; i + 1 < own.size(); ++i)
      BlockMatmul(a, b, c, write, own[i], own[i + 1]).run();
  });
}

#else

void blocked_matmul(const MatmulOperand& /*a*/, const MatmulOperand& /*b*/, const View& /*c*/,
                    Write /*write*/) {
  throw Error("blocked_matmul needs AVX-512");
}

#endif

bool has_fast_pairs() { return pairs_are_fast(); }

}  // namespace braid::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace braid::cpu {

HWY_EXPORT(blocked_matmul);
HWY_EXPORT(has_fast_pairs);

bool suits_blocked_matmul(const MatmulOperand& a) {
  // Unless a is packed, its rows must begin at pairs; and with few rows, oneDNN packs b faster.
  const bool has_shape = a.transposed || (a.columns() % 2 == 0 && a.rows() >= 512);
  return a.view.dtype == DType::BF16 && has_shape && HWY_DYNAMIC_DISPATCH(has_fast_pairs)();
}

void blocked_matmul(const MatmulOperand& a, const MatmulOperand& b, const View& c, Write write) {
  HWY_DYNAMIC_DISPATCH(blocked_matmul)(a, b, c, write);
}

}  // namespace braid::cpu
#endif
