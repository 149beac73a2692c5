// How the mHC kernel cuts up the streams, and reads them.

#if defined(BRAID_KERNELS_MHC_STREAMS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef BRAID_KERNELS_MHC_STREAMS_INL_H
#undef BRAID_KERNELS_MHC_STREAMS_INL_H
#else
#define BRAID_KERNELS_MHC_STREAMS_INL_H
#endif

#include "braid/kernels/mhc/mhc.h"
#include "braid/kernels/tile_product-inl.h"

HWY_BEFORE_NAMESPACE();
namespace braid::kernels::HWY_NAMESPACE {

/// A thread works on kTile tokens at a time, and on kChunk channels of each of their streams.
constexpr int64_t kTile = 16;
constexpr int64_t kChunk = 512;

struct MhcSizes {
  int64_t tokens;
  int64_t streams;
  int64_t channels;
  int64_t maps;  ///< Rows of phi; 0 without the mappings stage.
  DType dtype;

  MhcSizes(const MhcOptions& options, const MhcInputs& in)
      : tokens((in.x ? in.x : in.out).rows),
        streams(options.streams),
        channels(in.x ? in.x.columns / streams : in.out.columns),
        maps(in.phi.rows),
        dtype((in.x ? in.x : in.out).dtype) {}

  int64_t padded_channels() const { return round_up(channels, kMaxLanes); }

  /// Room for a chunk of a tile in f32. A row holds one vector of each stream in turn, then the
  /// next vector of each; one line of padding keeps the rows out of each other's cache sets.
  Rows carve_chunk(Carver& carver) const {
    const int64_t stride = streams * std::min(padded_channels(), kChunk) + kMaxLanes;
    return {carver.floats(kTile * stride), stride};
  }

  /// The columns that some `channels` take in that order.
  Range columns_of(Range some) const {
    return {some.begin * streams, round_up(some.end, kLanes) * streams};
  }
};

/// Calls `body.operator()<N, T>()` with the stream count and the element type.
template <class Body>
void with_streams(const MhcSizes& sizes, const Body& body) {
  with_type(sizes.dtype, [&]<class T>(T) {
    const bool found = [&]<int... kMore>(std::integer_sequence<int, kMore...>) {
      return ((sizes.streams == kMinStreams + kMore &&
               (body.template operator()<kMinStreams + kMore, T>(), true)) ||
              ...);
    }
    (std::make_integer_sequence<int, kMaxStreams - kMinStreams + 1>{});
    if (!found)
      throw Error("mhc: {} streams, not {} to {}", sizes.streams, kMinStreams, kMaxStreams);
  });
}

/// The same channels of each stream.
template <int N>
using Streams = std::array<Vec, N>;

/// One token's streams, as they lie in memory.
template <int N, class T>
struct StoredStreams {
  const T* data;
  int64_t stride;

  template <class At>
  HWY_INLINE Streams<N> operator()(At at) const {
    Streams<N> y;
    unroll<N>([&](int i) HWY_ATTR { y[i] = load(data + i * stride, at); });
    return y;
  }
};

/// One token's streams, computed by the entry stage. They are rounded as if stored, so computing
/// them again gives the stored bits.
template <int N, class T>
struct EnteringStreams {
  StoredStreams<N, T> x;
  const T* out;
  std::array<Vec, N* N> res = zeros<N * N>();
  Streams<N> post;

  HWY_INLINE EnteringStreams(const MhcInputs& in, int64_t token)
      : x{row<T>(in.x ? in.x : in.out, token), in.x ? in.out.columns : 0},
        out(row<T>(in.out, token)) {
    unroll<N>([&](int i) HWY_ATTR { post[i] = splat(in.x ? row(in.post, token)[i] : 1); });
    if (in.x) unroll<N * N>([&](int i) HWY_ATTR { res[i] = splat(row(in.res, token)[i]); });
  }

  template <class At>
  HWY_INLINE Streams<N> operator()(At at) const {
    const Streams<N> old = x(at);
    const Vec block = load(out, at);
    Streams<N> y;
    unroll<N>([&](int i) HWY_ATTR {
      Vec sum = hn::Mul(post[i], block);
      unroll<N>([&](int j) HWY_ATTR { sum = hn::MulAdd(res[j * N + i], old[j], sum); });
      y[i] = rounded<T>(sum);
    });
    return y;
  }
};

/// Calls `body` with the source of a token's streams y.
template <int N, class T, class Body>
HWY_API void with_source(const MhcInputs& in, int64_t token, const Body& body) {
  if (in.out) {
    body(EnteringStreams<N, T>(in, token));
  } else {
    body(StoredStreams<N, T>{row<T>(in.x, token), in.x.columns / N});
  }
}

template <int N>
HWY_API Vec collapse(const Streams<N>& y, const Streams<N>& pre) {
  Vec sum = hn::Mul(pre[0], y[0]);
  unroll<N - 1>([&](int i) HWY_ATTR { sum = hn::MulAdd(pre[i + 1], y[i + 1], sum); });
  return sum;
}

}  // namespace braid::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
