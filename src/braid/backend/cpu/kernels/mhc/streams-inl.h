// How the mHC kernel cuts up the streams, and reads and writes them.

#if defined(BRAID_CPU_MHC_STREAMS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef BRAID_CPU_MHC_STREAMS_INL_H
#undef BRAID_CPU_MHC_STREAMS_INL_H
#else
#define BRAID_CPU_MHC_STREAMS_INL_H
#endif

#include "braid/backend/cpu/kernels/kernels.h"
#include "braid/backend/cpu/simd/bf16_pairs-inl.h"
#include "braid/backend/cpu/simd/tile_matmul-inl.h"
#include "braid/backend/cpu/simd/traffic-inl.h"

HWY_BEFORE_NAMESPACE();
namespace braid::cpu::HWY_NAMESPACE {

/// A thread works on kTile tokens at a time, and on a chunk of their channels that fills at most
/// kChunkColumns floats for each token.
constexpr int64_t kTile = 16;
constexpr int64_t kChunkColumns = 2048;
constexpr int64_t chunk_channels(int64_t streams) { return kChunkColumns / streams / 64 * 64; }

/// Room for a chunk of a tile in f32. A row holds one vector of each stream in turn, then the next
/// vector of each; one line of padding keeps the rows out of each other's cache sets.
constexpr int64_t kChunkStride = kChunkColumns + kMaxLanes;
constexpr int64_t kChunkSize = kTile * kChunkStride;

struct MhcSizes {
  int64_t tokens;
  int64_t streams;
  int64_t channels;
  int64_t maps;  ///< Rows of phi; 0 without the mappings stage.
  DType dtype;
  /// Whether the matmuls with phi round their operands to bf16, as those with other weights do, and
  /// take two steps of each sum at once.
  bool in_pairs = dtype == DType::BF16 && pairs_are_fast();

  MhcSizes(const MhcOptions& options, const MhcInputs& in)
      : tokens((in.x ? in.x : in.out).rows),
        streams(options.streams),
        channels(in.x ? in.x.columns / streams : in.out.columns),
        maps(in.phi.rows),
        dtype((in.x ? in.x : in.out).dtype) {}

  int64_t padded_channels() const { return round_up(channels, kMaxLanes); }
};

/// The columns that some `channels` of this many streams take, in the order of a chunk's row.
inline Range columns_of(Range channels, int64_t streams) {
  return {channels.begin * streams, round_up(channels.end, kLanes) * streams};
}

/// The kernel is compiled twice: for this stream count, and for all the other counts together.
/// To compile it for each count would take a third of the whole build's time.
constexpr int kUsualStreams = 4;

/// The stream count n of code whose arrays have room for N streams. If N is kUsualStreams, n is
/// that constant. Otherwise N is kMaxStreams, and n is known only at run time.
template <int N>
struct StreamCount {
  int given;

  // NOLINTNEXTLINE(google-explicit-constructor): formulas use n as a number.
  HWY_INLINE operator int() const { return N == kUsualStreams ? N : given; }

  /// Calls `body(i)` for each stream, and then for slot N of an array that has one. Where n is a
  /// constant the loop is unrolled, so arrays of vectors can stay in registers.
  template <int kSlots = N, class Body>
  HWY_INLINE void each(const Body& body) const {
    if constexpr (N == kUsualStreams) {
      unroll<kSlots>(body);
    } else {
      if (given < kMinStreams) __builtin_unreachable();
#pragma GCC unroll 1
      for (int i = 0; i < given; ++i) body(i);
      if constexpr (kSlots > N) body(N);
    }
  }
};

/// Calls `body.operator()<N, T>()` with the N of a StreamCount and the element type.
template <class Body>
void with_streams(const MhcSizes& sizes, const Body& body) {
  with_type(sizes.dtype, [&]<class T>(T) {
    if (sizes.streams < kMinStreams || sizes.streams > kMaxStreams)
      throw Error("mhc: {} streams, not {} to {}", sizes.streams, kMinStreams, kMaxStreams);
    if (sizes.streams == kUsualStreams) return body.template operator()<kUsualStreams, T>();
    body.template operator()<kMaxStreams, T>();
  });
}

/// The same channels of each stream.
template <int N>
using Streams = std::array<Vec, N>;

/// Rounds the streams in `vectors` to T, in place.
template <class T, int N, size_t kSlots>
HWY_API void round_to(StreamCount<N> n, std::array<Vec, kSlots>& vectors) {
  n.each([&](int i) INLINED { vectors[i] = rounded<T>(vectors[i]); });
}

template <int N, size_t kSlots>
HWY_API Vec weighted_sum(StreamCount<N> n, const std::array<Vec, kSlots>& terms,
                         const std::array<Vec, kSlots>& weights) {
  Vec sum = hn::Mul(weights[0], terms[0]);
  n.template each<kSlots>([&](int i) INLINED {
    if (i > 0) sum = hn::MulAdd(weights[i], terms[i], sum);
  });
  return sum;
}

/// One token's streams y, where they are the input x. As in MixedStreams, `streams(at)` equals
/// `mix(read(at))`; since `mix` is linear, a sum over channels can be taken before it.
template <int N, class T>
struct StoredStreams {
  static constexpr int kTerms = N;

  StreamCount<N> n;
  const T* data;
  int64_t stride;

  template <class At>
  HWY_INLINE Streams<N> read(At at) const {
    Streams<N> x;
    n.each([&](int i) INLINED { x[i] = load(data + i * stride, at); });
    return x;
  }
  /// Brings the same place of the next token into the nearest cache.
  HWY_INLINE void prefetch(int64_t index) const {
    n.each([&](int i) INLINED { __builtin_prefetch(data + (n + i) * stride + index); });
  }
  HWY_INLINE Streams<N> streams(auto at) const { return read(at); }
  HWY_INLINE Streams<N> mix(const Streams<N>& terms) const { return terms; }
  HWY_INLINE Streams<N> unmix(const Streams<N>& y) const { return y; }
};

/// One token's streams y, where the entry stage mixes them from n + 1 terms: x, and the block's
/// output, which has slot N.
template <int N, class T>
struct MixedStreams {
  static constexpr int kTerms = N + 1;

  StreamCount<N> n;
  StoredStreams<N, T> x;
  const T* out;
  std::array<Streams<N>, kTerms> weights;  ///< The rows of res, then post.

  HWY_INLINE MixedStreams(StreamCount<N> count, const MhcInputs& in, int64_t token)
      : n(count),
        x{n, row<T>(in.x ? in.x : in.out, token), in.x ? in.out.columns : 0},
        out(row<T>(in.out, token)) {
    static constexpr auto kSpread = [] {
      std::array<float, size_t{kTerms} * N> spread{};
      std::fill(spread.end() - N, spread.end(), 1.0F);
      return spread;
    }();
    const float* res = in.x ? row(in.res, token) : kSpread.data();
    const float* post = in.x ? row(in.post, token) : kSpread.end() - N;
    n.each([&](int j)
               INLINED { n.each([&](int i) INLINED { weights[j][i] = splat(res[j * n + i]); }); });
    n.each([&](int i) INLINED { weights[N][i] = splat(post[i]); });
  }

  template <class At>
  HWY_INLINE Streams<kTerms> read(At at) const {
    Streams<kTerms> terms;
    n.each([&](int i) INLINED { terms[i] = load(x.data + i * x.stride, at); });
    terms[N] = load(out, at);
    return terms;
  }

  HWY_INLINE void prefetch(int64_t index) const {
    x.prefetch(index);
    __builtin_prefetch(out + x.stride + index);
  }

  HWY_INLINE Streams<N> streams(auto at) const { return mix(read(at)); }

  HWY_INLINE Streams<N> mix(const Streams<kTerms>& terms) const {
    Streams<N> y;
    n.each([&](int i) INLINED {
      Vec sum = hn::Mul(weights[N][i], terms[N]);
      n.each([&](int j) INLINED { sum = hn::MulAdd(weights[j][i], terms[j], sum); });
      y[i] = sum;
    });
    return y;
  }

  /// The transpose of `mix`.
  HWY_INLINE Streams<kTerms> unmix(const Streams<N>& y) const {
    Streams<kTerms> terms;
    n.template each<kTerms>([&](int j) INLINED { terms[j] = weighted_sum(n, y, weights[j]); });
    return terms;
  }
};

/// Calls `body` with a token's streams y, as StoredStreams or MixedStreams.
template <class T, int N, class Body>
HWY_API void with_source(StreamCount<N> n, const MhcInputs& in, int64_t token, const Body& body) {
  if (in.out) {
    body(MixedStreams<N, T>(n, in, token));
  } else {
    body(StoredStreams<N, T>{n, row<T>(in.x, token), in.x.columns / n});
  }
}

/// A token's row of a chunk in scratch.
template <int N>
struct ScratchStreams {
  StreamCount<N> n;
  float* data;
  int64_t first_channel;

  HWY_INLINE float* place(int64_t channel, int stream) const {
    return data + (channel - first_channel) * n + stream * kLanes;
  }
  template <class At>
  HWY_INLINE Streams<N> read(At at) const {
    return StoredStreams<N, float>{n, place(at.index, 0), kLanes}.read(Whole{0});
  }
  template <class At>
  HWY_INLINE void write(const Streams<N>& y, At at) const {
    n.each([&](int i) INLINED { store(y[i], place(at.index, i)); });
  }
  /// Writes what the forward projection reads if it works in pairs: each stream with the next.
  template <class At>
  HWY_INLINE void write_pairs(const Streams<N>& y, At at) const {
    float* to = data + (at.index - first_channel) * ((n + 1) / 2);
    n.each([&](int i) INLINED {
      if (i % 2 == 0) store(pair_exact(y[i], i + 1 < n ? y[i + 1] : zero()), to + i / 2 * kLanes);
    });
  }
  template <class At>
  HWY_INLINE Streams<N> read_pairs(At at) const {
    const float* from = data + (at.index - first_channel) * ((n + 1) / 2);
    Streams<N> y;
    n.each([&](int i) INLINED { y[i] = half_of(load(from + i / 2 * kLanes), i % 2 == 1); });
    return y;
  }
};

/// Writes a chunk of one token's streams. Streams too large to stay in cache go past it: directly,
/// or by way of a small buffer if they do not start on cache lines.
template <int N, class T>
class StreamWriter {
 public:
  /// `cached` says that the memory is in cache already, having just been read.
  StreamWriter(StreamCount<N> n, const View& to, bool cached)
      : n_(n),
        to_(to),
        past_cache_(!cached && to.bytes() > kCachedBytes * thread_count()),
        buffered_(past_cache_ &&
                  (static_cast<uintptr_t>(to.address) | to.columns / n * sizeof(T)) % kAlignment !=
                      0) {}
  ~StreamWriter() { hwy::FlushStream(); }
  StreamWriter(const StreamWriter&) = delete;
  StreamWriter& operator=(const StreamWriter&) = delete;

  struct Destination {
    StreamCount<N> n;
    T* data;
    int64_t stride;
    bool direct;

    /// Writes the first n of `exact`, which are rounded already.
    template <size_t kCount, class At>
    HWY_INLINE void write(const std::array<Vec, kCount>& exact, At at) const {
      if (std::is_same_v<At, Whole> && direct) {
        n.each([&](int i) INLINED { stream_exact(exact[i], data + i * stride + at.index); });
      } else {
        n.each([&](int i) INLINED { store_exact(exact[i], data + i * stride, at); });
      }
    }
  };

  Destination begin(int64_t token, Range channels) {
    if (buffered_) return {n_, buffer_.data() - channels.begin, chunk_channels(n_), false};
    return {n_, row<T>(to_, token), to_.columns / n_, past_cache_};
  }

  HWY_INLINE void end(int64_t token, Range channels) const {
    for (int i = 0; buffered_ && i < n_; ++i) {
      copy_past_cache(&buffer_[i * chunk_channels(n_)], channels.size(),
                      row<T>(to_, token) + i * (to_.columns / n_) + channels.begin);
    }
  }

 private:
  static constexpr int64_t kCachedBytes = int64_t{1} << 20;  // For each thread.

  alignas(kAlignment) std::array<T, kChunkColumns> buffer_;
  StreamCount<N> n_;
  View to_;
  bool past_cache_;
  bool buffered_;
};

}  // namespace braid::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
