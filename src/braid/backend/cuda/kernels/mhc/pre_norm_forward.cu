// mHC's pre step and RMSNorm, forward: the second pass over the streams. It collapses them to their
// sum weighted by `pre`, and normalises the sum. A block takes a few tokens in turn, with as many
// threads as it takes to hold a row, two vectors each. They keep the norm weight from token to
// token, and fetch the next token while they add up the squares of this one. Channels beyond what
// the largest block holds are collapsed twice.
//
// The blocks begin with the last tokens, which the first pass has left in the L2 cache.

#include "braid/backend/cuda/kernels/mhc/coefficients.h"
#include "braid/backend/cuda/kernels/mhc/streams.h"

namespace braid::cuda::mhc {
namespace {

/// Rows that are not aligned take more registers.
constexpr int most_threads(bool is_aligned) { return is_aligned ? 512 : 256; }
constexpr int kMostWarps = most_threads(true) / kWarpSize;
constexpr int kHeld = 2;

template <class T>
struct ForwardArgs {
  int64_t tokens;
  int streams, channels, threads, block_tokens;
  float norm_eps;
  Streams<const T> y;
  const float *pre, *norm_weight;
  Streams<T> block_in;
};

template <class T, int kStreams>
BRAID_DEVICE void apply_pre(float (&u)[Vector<T>::kSize], const Vector<T> (&y)[kStreams],
                            const float (&pre)[kStreams]) {
  BRAID_UNROLL
  for (int e = 0; e < Vector<T>::kSize; ++e) {
    u[e] = kStreams == 1 ? y[0][e] : pre[0] * y[0][e];
    BRAID_UNROLL
    for (int i = 1; i < kStreams; ++i) u[e] = fmaf(pre[i], y[i][e], u[e]);
  }
}

template <class T, int kStreams, bool kAligned>
__global__ void __launch_bounds__(most_threads(kAligned), 1)
    pre_norm_forward_kernel(const __grid_constant__ ForwardArgs<T> args) {
  constexpr int kSize = Vector<T>::kSize;
  const int64_t begin = (block_count() - 1 - block_index()) * args.block_tokens;
  const int64_t end = std::min(begin + args.block_tokens, args.tokens);
  const int own = thread_index() * kSize;
  const int step = args.threads * kSize;
  const bool normalizes = args.norm_weight != nullptr;

  const auto fetch = [&](Vector<T>(&y)[kStreams], int64_t token, int channel) {
    BRAID_UNROLL
    for (int i = 0; i < kStreams; ++i) {
      const int left = i < args.streams ? args.channels - channel : 0;
      y[i] = load_vector<kAligned>(args.y.at(token, i, channel), left);
    }
  };
  const auto fetch_norm_weight = [&](float(&norm_weight)[kSize], int channel) {
    load_floats<kAligned>(norm_weight, args.norm_weight + channel,
                          normalizes ? args.channels - channel : 0);
  };
  Vector<T> held[kHeld][kStreams];
  float lanes_pre = 1;  // Lane i fetches the weight of stream i.
  const auto fetch_token = [&](int64_t token) {
    BRAID_UNROLL
    for (int v = 0; v < kHeld; ++v) fetch(held[v], token, own + v * step);
    if (args.pre != nullptr && lane_index() < args.streams) {
      lanes_pre = args.pre[token * args.streams + lane_index()];
    }
  };
  fetch_token(begin);
  float norm_weights[kHeld][kSize];
  BRAID_UNROLL
  for (int v = 0; v < kHeld; ++v) fetch_norm_weight(norm_weights[v], own + v * step);

  BRAID_NO_UNROLL
  for (int64_t token = begin; token < end; ++token) {
    float pre[kStreams] = {};
    if constexpr (kStreams > 1) {
      BRAID_UNROLL
      for (int i = 0; i < kStreams; ++i) pre[i] = shuffle(lanes_pre, i);
    }
    float squares = 0;
    const auto add_squares = [&](const float(&u)[kSize]) {
      BRAID_UNROLL
      for (int e = 0; e < kSize; ++e) squares = fmaf(u[e], u[e], squares);
    };
    const auto for_the_rest = [&](const auto& visit) {
      BRAID_NO_UNROLL
      for (int channel = own + kHeld * step; channel < args.channels; channel += step) {
        float u[kSize] = {};
        BRAID_NO_UNROLL
        for (int i = 0; i < args.streams; ++i) {
          const float weight = args.pre != nullptr ? args.pre[token * args.streams + i] : 1;
          const auto y =
              load_vector<kAligned>(args.y.at(token, i, channel), args.channels - channel);
          BRAID_UNROLL
          for (int e = 0; e < kSize; ++e) u[e] = fmaf(weight, y[e], u[e]);
        }
        visit(u, channel);
      }
    };

    float u[kHeld][kSize];
    BRAID_UNROLL
    for (int v = 0; v < kHeld; ++v) {
      apply_pre(u[v], held[v], pre);
      add_squares(u[v]);
    }
    if (token + 1 < end) fetch_token(token + 1);

    float scale = 1;
    if (normalizes) {
      for_the_rest([&](const float(&rest)[kSize], int /*channel*/) { add_squares(rest); });
      float* sums = shared<float>() + (token - begin) * kMostWarps;
      squares = warp_sum(squares);
      if (lane_index() == 0) sums[warp_index()] = squares;
      sync_block();
      squares = warp_sum(lane_index() * kWarpSize < args.threads ? sums[lane_index()] : 0);
      scale = inverse_rms(squares, args.channels, args.norm_eps);
    }

    const auto write = [&](float(&values)[kSize], const float(&norm_weight)[kSize], int channel) {
      BRAID_UNROLL
      for (int e = 0; e < kSize; ++e) {
        if (normalizes) values[e] = values[e] * scale * norm_weight[e];
      }
      store_vector<kAligned>(args.block_in.at(token, 0, channel), args.channels - channel,
                             Vector<T>::of(values));
    };
    BRAID_UNROLL
    for (int v = 0; v < kHeld; ++v) write(u[v], norm_weights[v], own + v * step);
    for_the_rest([&](float(&rest)[kSize], int channel) {
      float norm_weight[kSize];
      fetch_norm_weight(norm_weight, channel);
      write(rest, norm_weight, channel);
    });
  }
}

}  // namespace

void pre_norm_forward(const Boundary& boundary, const View& y, const View& pre,
                      const View& block_in, const ForwardLayout& layout) {
  const Sizes& sizes = boundary.sizes;
  const bool is_aligned = streams_are_aligned(sizes, {y, block_in, boundary.in.norm_weight});
  with_type(sizes.dtype, [&]<class T>(T) {
    const auto threads = static_cast<int>(
        std::min<int64_t>(round_up(ceil_div(sizes.channels, kHeld * kVectorSize<T>), kWarpSize),
                          most_threads(is_aligned)));
    KernelCall call("mhc_pre_norm_forward");
    const ForwardArgs<T> args{sizes.tokens,
                              pre ? sizes.streams : 1,
                              sizes.channels,
                              threads,
                              layout.norm_tokens,
                              boundary.options.norm_eps,
                              reads_streams<T>(call, y, sizes),
                              call.reads(pre),
                              call.reads(boundary.in.norm_weight),
                              writes_streams<T>(call, block_in, sizes)};
    auto* kernel = pre_norm_forward_kernel<T, kMaxStreams, false>;
    if (is_aligned) {
      kernel = args.streams == 1   ? pre_norm_forward_kernel<T, 1, true>
               : args.streams <= 4 ? pre_norm_forward_kernel<T, 4, true>
                                   : pre_norm_forward_kernel<T, kMaxStreams, true>;
    }
    call.launch(kernel, ceil_div(sizes.tokens, layout.norm_tokens), threads,
                sizeof(float) * layout.norm_tokens * kMostWarps, args);
  });
}

}  // namespace braid::cuda::mhc
