#pragma once

#include <bit>

#include "braid/backend/cuda/kernels/attention/flash_attention.h"

// Tiles of bf16 in shared memory, and a warp's two kinds of matmul on the tensor cores.
//
// A warp owns strips of 16 rows. Its results stay in registers as Fragments, laid out as `mma`
// leaves them, which is also how it takes its first operand. With two strips, each matrix that the
// warp loads of the second operand serves twice, which halves the traffic from shared memory.

// NOLINTBEGIN(bugprone-implicit-widening-of-multiplication-result): offsets in a tile are small.
namespace braid::cuda::attention {

constexpr int kStrip = 16;
/// The channels in 16 bytes.
constexpr int kChunk = kVectorSize<Bf16>;

/// The channels of q and k, and of v and y, that a kernel works on.
template <int kKeyChannels, int kValueChannels = kKeyChannels>
struct Widths {
  static constexpr int kKey = kKeyChannels;
  static constexpr int kValue = kValueChannels;
};

/// Calls `body` with the least Widths that have kernels and hold a head.
template <class Body>
void with_padded_widths(const Problem& problem, const Body& body) {
  const int width = std::max(problem.head_dim, problem.value_dim);
  if (width <= 32) return body(Widths<32>{});
  if (width <= 64) return body(Widths<64>{});
  if (width <= 96) return body(Widths<96>{});
  if (width <= kWidestMmaValue) return body(Widths<kWidestMmaValue>{});
  return body(Widths<kWidestMmaKey, kWidestMmaValue>{});
}

/// A block owns `kOwned` tokens, and visits `kVisited` of the other kind at a time.
template <int kStripCount, int kVisitedCount>
struct Tiling {
  static constexpr int kStrips = kStripCount;
  static constexpr int kWarpOwned = kStrips * kStrip;
  static constexpr int kOwned = kWarps * kWarpOwned;
  static constexpr int kVisited = kVisitedCount;
};

/// Calls `body` with the one of these tilings that is chosen for the kernel's problem.
template <class... All, class Pass, class Body>
void with_chosen_tiling(const char* kernel, const Pass& pass, const Body& body) {
  const std::string names[] = {std::to_string(All::kOwned) + " by " +
                               std::to_string(All::kVisited) + " tokens" ...};
  const auto launch = [&](size_t index) { ((index-- == 0 ? body(All{}) : void()), ...); };
  launch_chosen({describe_attention(kernel, pass.shape, pass.in, pass.positions), names, launch});
}

/// A lane's part of a Matrix [16 kStrips, kColumns], as online_softmax.h means it.
template <int kStrips, int kColumns>
struct Fragments {
  float values[kStrips][kColumns / 8][4] = {};

  /// The lane has two rows of each strip, and shares them with three neighbours.
  static constexpr int kRows = 2 * kStrips;
  static constexpr int kInRow = kColumns / 4;
  static constexpr int kLanesInRow = 4;

  static BRAID_DEVICE int row(int i, int lane = lane_index()) { return 8 * i + lane / 4; }
  static BRAID_DEVICE int column(int j, int lane = lane_index()) {
    return j / 2 * 8 + lane % 4 * 2 + j % 2;
  }
  BRAID_DEVICE float& operator()(int i, int j) { return values[i / 2][j / 2][i % 2 * 2 + j % 2]; }
};

/// Rows of `kWidth` channels. The chunks of each row are permuted, so that one chunk of eight
/// consecutive rows covers all banks.
template <int kWidth>
class SharedTile {
 public:
  /// A row is half of the banks, or all of them a whole number of times.
  static constexpr int kChunks = (kWidth <= 32 ? 32 : (kWidth + 63) / 64 * 64) / kChunk;
  /// The neighbouring threads that copy a row together.
  static constexpr int kChunksAtOnce = 1 << std::countr_zero(unsigned{kChunks});
  static constexpr int kRowBytes = 16 * kChunks;

  BRAID_DEVICE explicit SharedTile(char* start) : start_(start) {}

  /// The part of the tile from `row` on, which is a multiple of 8.
  BRAID_DEVICE SharedTile from(int row) const { return SharedTile(start_ + row * kRowBytes); }

  BRAID_DEVICE char* at(int row, int chunk) const {
    return start_ + row * kRowBytes + 16 * (chunk ^ (row * kPermuted / 8 % kPermuted));
  }

  /// The block starts to copy `kRows` rows, with zeros where `rows` has none or is narrower.
  template <int kRows>
  BRAID_DEVICE void fetch(const HeadRows<const Bf16>& rows) const {
    constexpr int kRowsAtOnce = kThreads / kChunksAtOnce;
    const int first = thread_index() / kChunksAtOnce;
    BRAID_UNROLL
    for (int before = 0; before < kChunks; before += kChunksAtOnce) {
      const int chunk = before + thread_index() % kChunksAtOnce;
      if (chunk >= kWidth / kChunk) return;
      const int count = chunk * kChunk < rows.width ? rows.count - first : 0;
      const Bf16* source =
          count > 0 ? rows.start + (first * rows.stride + chunk * kChunk) : rows.start;
      char* const to = at(first, chunk);
      BRAID_UNROLL
      for (int row = 0; row < kRows; row += kRowsAtOnce) {
        if (row > 0 && row < count) source += kRowsAtOnce * rows.stride;
        copy16_async(to + row * kRowBytes, source, row < count);
      }
    }
  }

  /// What a lane gives `load_matrices` for the 16 rows from `first` on and the 16 channels of
  /// `step`, to get the four matrices column by column, or row by row.
  BRAID_DEVICE const char* by_columns(int first, int step) const {
    return in_step(at(lane_index() % 16, lane_index() / 16), first, step);
  }
  BRAID_DEVICE const char* by_rows(int first, int step) const {
    return in_step(at(lane_index() % 8 + lane_index() / 16 * 8, lane_index() / 8 % 2), first, step);
  }

 private:
  static constexpr int kPermuted = kChunks < 8 ? kChunks : 8;

  /// Only the permuted part of an address needs a register; the rest is a constant.
  static BRAID_DEVICE const char* in_step(const char* origin, int first, int step) {
    const int offset = static_cast<int>(origin - shared<char>()) ^ (2 * step % kPermuted * 16);
    return shared<char>() + offset + (first * kRowBytes + 2 * step / kPermuted * kPermuted * 16);
  }

  char* start_;
};

/// The two operands of `kRows` tokens, one after the other: q and dy, or k and v.
template <class W, int kRows>
struct TilePair {
  static constexpr int kFirstBytes = kRows * SharedTile<W::kKey>::kRowBytes;
  static constexpr int kBytes = kFirstBytes + kRows * SharedTile<W::kValue>::kRowBytes;

  SharedTile<W::kKey> first;
  SharedTile<W::kValue> second;

  /// Pair `index` of those that lie from byte `offset` of shared memory on.
  BRAID_DEVICE explicit TilePair(int offset = 0, int index = 0)
      : first(shared<char>() + offset + index * kBytes),
        second(shared<char>() + offset + index * kBytes + kFirstBytes) {}

  BRAID_DEVICE void fetch(const HeadRows<const Bf16>& first_rows,
                          const HeadRows<const Bf16>& second_rows) const {
    first.template fetch<kRows>(first_rows);
    second.template fetch<kRows>(second_rows);
  }
};

/// The first key that each of a block's queries sees. The kernels have no registers left for them.
template <int kQueries>
class SharedFirstKeys {
 public:
  static constexpr int kBytes = kQueries * sizeof(int);

  /// The block writes them from byte `offset` of shared memory on. A barrier must follow.
  BRAID_DEVICE SharedFirstKeys(int offset, const Reach& reach, const TokenTile& queries,
                               int first_own)
      : keys_(reinterpret_cast<int*>(shared<char>() + offset)) {
    if (thread_index() < kQueries) keys_[thread_index()] = reach.first_key(queries, thread_index());
    keys_ += first_own;
  }

  /// `query` counts from `first_own`, the warp's first.
  BRAID_DEVICE int operator()(int query) const { return keys_[query]; }
  BRAID_DEVICE Horizon horizon() const { return {keys_[0], keys_[kWarpQueries - 1]}; }

 private:
  static constexpr int kWarpQueries = kQueries / kWarps;

  int* keys_;
};

/// c += a b', over the channels.
template <int kStrips, int kColumns, int kWidth>
BRAID_DEVICE void add_dot_products(Fragments<kStrips, kColumns>& c, SharedTile<kWidth> a,
                                   SharedTile<kWidth> b) {
  BRAID_UNROLL
  for (int step = 0; step < kWidth / 16; ++step) {
    uint32_t left[kStrips][4];
    BRAID_UNROLL
    for (int s = 0; s < kStrips; ++s) load_matrices(left[s], a.by_columns(kStrip * s, step));
    BRAID_UNROLL
    for (int n = 0; n < kColumns / 16; ++n) {
      uint32_t right[4];
      load_matrices(right, b.by_rows(16 * n, step));
      BRAID_UNROLL
      for (int s = 0; s < kStrips; ++s) {
        mma(c.values[s][2 * n], left[s], right[0], right[1]);
        mma(c.values[s][2 * n + 1], left[s], right[2], right[3]);
      }
    }
  }
}

/// c += weights b, with the weights rounded to bf16.
template <int kStrips, int kColumns, int kWidth>
BRAID_DEVICE void add_weighted_rows(Fragments<kStrips, kWidth>& c,
                                    const Fragments<kStrips, kColumns>& weights,
                                    SharedTile<kWidth> b) {
  BRAID_UNROLL
  for (int n = 0; n < kColumns / 16; ++n) {
    uint32_t left[kStrips][4];
    BRAID_UNROLL
    for (int s = 0; s < kStrips; ++s) {
      BRAID_UNROLL
      for (int i = 0; i < 4; ++i) {
        const float(&four)[4] = weights.values[s][2 * n + i / 2];
        left[s][i] = pack_bf16(four[i % 2 * 2], four[i % 2 * 2 + 1]);
      }
    }
    BRAID_UNROLL
    for (int step = 0; step < kWidth / 16; ++step) {
      uint32_t right[4];
      load_transposed_matrices(right, b.by_columns(16 * n, step));
      BRAID_UNROLL
      for (int s = 0; s < kStrips; ++s) {
        mma(c.values[s][2 * step], left[s], right[0], right[1]);
        mma(c.values[s][2 * step + 1], left[s], right[2], right[3]);
      }
    }
  }
}

/// A warp stores its results in whole chunks, by way of rows of `scratch` that no other warp has
/// read.
template <int kStrips, int kWidth, int kScratchWidth>
BRAID_DEVICE void store_rows(const HeadRows<Bf16>& to, Fragments<kStrips, kWidth>& results,
                             SharedTile<kScratchWidth> scratch) {
  static_assert(kWidth <= kScratchWidth);
  sync_warp();
  BRAID_UNROLL
  for (int chunk = 0; chunk < kWidth / kChunk; ++chunk) {
    BRAID_UNROLL
    for (int i = 0; i < 2 * kStrips; ++i) {
      auto* pairs = reinterpret_cast<uint32_t*>(scratch.from(8 * i).at(results.row(0), chunk));
      pairs[lane_index() % 4] = pack_bf16(results(i, 2 * chunk), results(i, 2 * chunk + 1));
    }
  }
  sync_warp();
  constexpr int kAtOnce = SharedTile<kWidth>::kChunksAtOnce;
  BRAID_UNROLL
  for (int before = 0; before < kWidth / kChunk; before += kAtOnce) {
    const int chunk = before + lane_index() % kAtOnce;
    BRAID_UNROLL
    for (int first = 0; first < kStrip * kStrips; first += kWarpSize / kAtOnce) {
      const int row = first + lane_index() / kAtOnce;
      if (row < to.count && chunk * kChunk < to.width) {
        store16(to.start + (row * to.stride + chunk * kChunk), load16(scratch.at(row, chunk)));
      }
    }
  }
}

}  // namespace braid::cuda::attention
// NOLINTEND(bugprone-implicit-widening-of-multiplication-result)
