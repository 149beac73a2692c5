// mHC's pre step and RMSNorm, backward: the first pass over the streams. It takes only the sums
// over a token's channels that the gradients of the norm and of `pre` need. With u the collapsed
// streams and w = norm_weight * dh, they are w . y[i], u . y[i] and u . u. As the post step is
// linear, the dot products are taken with its terms, and mixed afterwards.
//
// A warp takes one token through one split of the channels. The eight tokens of a block share that
// split's norm weight in shared memory. The blocks begin with the last tokens, so that the first
// are still in the L2 cache for post_project_backward.

#include "braid/backend/cuda/kernels/mhc/coefficients.h"
#include "braid/backend/cuda/kernels/mhc/streams.h"

namespace braid::cuda::mhc {
namespace {

constexpr int kTokens = 8;
constexpr int kThreads = kTokens * kWarpSize;

template <class T>
struct BackwardArgs {
  Sizes sizes;
  int splits, split_channels;
  UsedCoefficients coefficients;
  PostTerms<T> terms;
  Streams<const T> dh;
  const float* norm_weight;
  float* dots;
};

/// Where four norm weights lie in shared memory. A lane reads two such fours for a vector of bf16,
/// so every other 128 bytes have their pairs exchanged, and eight lanes meet all the banks.
BRAID_DEVICE float* place_of_norm_weights(int channel) {
  return shared<float>() + (channel ^ (channel / 32 % 2 * 4));
}

template <class T, int kStreams, bool kAligned>
__global__ void __launch_bounds__(kThreads, kStreams <= 4 ? 3 : 2)
    pre_norm_backward_kernel(const __grid_constant__ BackwardArgs<T> args) {
  constexpr int kSize = Vector<T>::kSize;
  constexpr int kTerms = kStreams + 1;  // The last is `out`.
  const Sizes& sizes = args.sizes;
  const int n = sizes.streams;
  const int lane = lane_index();
  const auto block = static_cast<int>(block_count() - 1 - block_index());
  const int split = block % args.splits;
  const int64_t token = int64_t{block / args.splits} * kTokens + warp_index();
  const int begin = split * args.split_channels;
  const int count = std::min(sizes.channels - begin, args.split_channels);

  const bool normalizes = args.norm_weight != nullptr;
  if (normalizes) {
    for (int c = thread_index() * 4; c < round_up(count, kSize); c += kThreads * 4) {
      store16(place_of_norm_weights(c),
              load_vector<kAligned>(args.norm_weight + begin + c, count - c).bits());
    }
    sync_block();
  }
  if (token >= sizes.tokens) return;

  const auto has_term = [&](int j) { return j < kStreams ? j < n : sizes.mixes; };
  // In lane i, the weight of term j in y[i].
  const auto weight_in_y = [&](int j) -> float {
    if (lane >= n || !has_term(j)) return 0;
    if (!sizes.mixes) return j == lane ? 1 : 0;
    return args.coefficients.weight(token, j < kStreams ? j : n, lane);
  };
  const float pre = lane < n ? args.coefficients.pre(token, lane) : 0;
  float weights_in_u[kTerms];
  BRAID_UNROLL
  for (int j = 0; j < kTerms; ++j) {
    weights_in_u[j] = shuffle(warp_sum<kStreams>(weight_in_y(j) * pre), 0);
  }

  float w_dots[kTerms] = {};
  float u_dots[kTerms] = {};
  float squares = 0;
  BRAID_NO_UNROLL
  for (int c = lane * kSize; c < count; c += kWarpSize * kSize) {
    Vector<T> terms[kTerms];
    BRAID_UNROLL
    for (int j = 0; j < kTerms; ++j) {
      const Streams<const T>& source = j < kStreams ? args.terms.x : args.terms.out;
      terms[j] = load_vector<kAligned>(source.at(token, j < kStreams ? j : 0, begin + c),
                                       has_term(j) ? count - c : 0);
    }
    const auto dh = load_vector<kAligned>(args.dh.at(token, 0, begin + c), count - c);
    BRAID_UNROLL
    for (int first = 0; first < kSize; first += 4) {
      float norm_weights[4] = {1, 1, 1, 1};
      if (normalizes) load(norm_weights, place_of_norm_weights(c + first));
      BRAID_UNROLL
      for (int e = first; e < first + 4; ++e) {
        const float w = dh[e] * norm_weights[e - first];
        float u = 0;
        BRAID_UNROLL
        for (int j = 0; j < kTerms; ++j) u = fmaf(weights_in_u[j], terms[j][e], u);
        squares = fmaf(u, u, squares);
        BRAID_UNROLL
        for (int j = 0; j < kTerms; ++j) {
          w_dots[j] = fmaf(w, terms[j][e], w_dots[j]);
          u_dots[j] = fmaf(u, terms[j][e], u_dots[j]);
        }
      }
    }
  }

  float w_dot = 0;
  float u_dot = 0;
  BRAID_UNROLL
  for (int j = 0; j < kTerms; ++j) {
    if (!has_term(j)) continue;
    const float weight = weight_in_y(j);
    w_dot = fmaf(weight, warp_sum(w_dots[j]), w_dot);
    u_dot = fmaf(weight, warp_sum(u_dots[j]), u_dot);
  }
  squares = warp_sum(squares);
  float* dots = args.dots + (split * sizes.tokens + token) * (2 * n + 1);
  if (lane < n) dots[lane] = w_dot;
  if (lane <= n) dots[n + lane] = lane < n ? u_dot : squares;
}

}  // namespace

void pre_norm_backward(const Boundary& boundary, const View& saved, const View& d_block_in,
                       const BackwardLayout& layout) {
  const Sizes& sizes = boundary.sizes;
  const MhcInputs& in = boundary.in;
  with_type(sizes.dtype, [&]<class T>(T) {
    KernelCall call("mhc_pre_norm_backward");
    const BackwardArgs<T> args{sizes,
                               layout.dot_splits,
                               layout.dot_channels,
                               UsedCoefficients(call, boundary, saved),
                               PostTerms<T>(call, boundary),
                               reads_streams<T>(call, d_block_in, sizes),
                               call.reads(in.norm_weight),
                               call.writes(layout.dots)};
    auto* kernel = pre_norm_backward_kernel<T, kMaxStreams, false>;
    if (streams_are_aligned(sizes, {in.x, in.out, in.norm_weight, d_block_in})) {
      kernel = sizes.streams <= 4 ? pre_norm_backward_kernel<T, 4, true>
                                  : pre_norm_backward_kernel<T, kMaxStreams, true>;
    }
    call.launch(kernel, ceil_div(sizes.tokens, kTokens) * layout.dot_splits, kThreads,
                sizeof(float) * layout.dot_channels, args);
  });
}

}  // namespace braid::cuda::mhc
