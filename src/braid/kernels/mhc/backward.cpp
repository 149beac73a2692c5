#include "braid/kernels/mhc/mhc.h"
#include "braid/kernels/sums.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "braid/kernels/mhc/backward.cpp"
#include <hwy/foreach_target.h>

#include "braid/kernels/mhc/projection-inl.h"

HWY_BEFORE_NAMESPACE();
namespace braid::kernels::HWY_NAMESPACE {

struct BackwardScratch {
  Rows y, dy;  ///< A chunk of the streams, and of their gradient.
  float* history;

  BackwardScratch(const MhcOptions& options, const MhcSizes& sizes, Carver& carver)
      : y(sizes.carve_chunk(carver)),
        dy(sizes.carve_chunk(carver)),
        history(carver.floats(sinkhorn_history_size(options))) {}
};

struct BackwardLayout {
  ProjectionGradient projection;
  PerThread<BackwardScratch> scratch;
  View d_alpha, d_bias, d_gain;  ///< A row of partial sums for each thread.

  BackwardLayout(const MhcOptions& options, const MhcSizes& sizes, int threads, Carver& carver)
      : projection(sizes, threads, carver),
        scratch(threads, carver, options, sizes),
        d_alpha(carver.matrix(DType::F32, threads, kMaxLanes)),
        d_bias(carver.matrix(DType::F32, threads, round_up(sizes.maps, kMaxLanes))),
        d_gain(carver.matrix(DType::F32, threads, sizes.padded_channels())) {}
};

/// One thread's backward pass. It goes over a tile twice, since the mappings' gradient needs sums
/// over all of a token's channels. Both times it computes y anew, which is cheaper than reading it.
///
/// Below, u is the collapsed block input, r its inverse RMS, h = r u * gain, and w = gain * dh.
/// Then du = r w - k u, where k = r^3 mean(w u). Without the norm, r = 1 and k = 0.
template <int N, class T>
class Backward {
 public:
  Backward(const MhcOptions& options, const MhcInputs& in, const MhcOutputs& d_out,
           const MhcInputs& d_in, const BackwardLayout& layout, int thread)
      : options_(options),
        in_(in),
        d_out_(d_out),
        d_in_(d_in),
        sizes_(options, in),
        layout_(layout),
        thread_(thread),
        scratch_(layout.scratch.of(thread, options, sizes_)),
        mappings_(options, in) {}

  void run(Range share, const View& saved) {
    layout_.projection.clear(thread_);
    std::fill_n(row(layout_.d_gain, thread_), layout_.d_gain.columns, 0.0F);
    for_blocks(share, kTile, [&](Range tile) HWY_ATTR {
      if (in_.phi || d_out_.block_in) return run_tile(tile, saved);
      for (int64_t token = tile.begin; token < tile.end; ++token) {
        leave(token, {0, sizes_.channels},
              StoredStreams<N, T>{row<T>(d_out_.y, token), sizes_.channels});
      }
    });
    mappings_.write_weight_gradients(row(layout_.d_alpha, thread_), row(layout_.d_bias, thread_));
  }

 private:
  using Maps = Mappings<N>;

  /// A token's row of a chunk in scratch.
  struct KeptStreams {
    const float* data;
    int64_t first_channel;

    template <class At>
    HWY_INLINE Streams<N> operator()(At at) const {
      return StoredStreams<N, float>{data + (at.index - first_channel) * N, kLanes}(Whole{0});
    }
  };

  void run_tile(Range tile, const View& saved) {
    if (in_.phi) {
      read_columns(saved, tile, saved.columns, mappings_.saved.data());
      read_columns(d_out_.pre, tile, N, &d_maps_[0]);
      read_columns(d_out_.post, tile, N, &d_maps_[Maps::kPost]);
      read_columns(d_out_.res, tile, int64_t{N} * N, &d_maps_[Maps::kRes]);
      mappings_.map_pre();
    }
    for (int64_t t = 0; d_out_.block_in && t < tile.size(); ++t) through_collapse(tile, t);
    if (in_.phi) mappings_.backward(d_maps_, pull_, N * sizes_.channels, scratch_.history);
    for_blocks({0, sizes_.channels}, kChunk, [&](Range channels) HWY_ATTR {
      for (int64_t t = 0; t < tile.size(); ++t) gather(tile, t, channels);
      if (in_.phi) {
        layout_.projection.add(d_maps_.data(), scratch_.y, scratch_.dy, tile.size(), channels,
                               thread_);
      }
      for (int64_t t = 0; t < tile.size(); ++t) {
        leave(tile.begin + t, channels, KeptStreams{scratch_.dy[t], channels.begin});
      }
    });
  }

  /// Finds a token's r and k, and the gradient of its `pre`: du . y[i] = r w . y[i] - k u . y[i].
  HWY_NOINLINE HWY_FLATTEN void through_collapse(Range tile, int64_t t) {
    const int64_t token = tile.begin + t;
    const Streams<N> pre = collapse_weights<N>(in_, mappings_, tile, t);
    const T* dh = row<T>(d_out_.block_in, token);
    const float* gain = row(in_.gain);
    Streams<N> w_y = zeros<N>();
    Streams<N> u_y = zeros<N>();
    Vec u_u = zero();
    with_source<N, T>(in_, token, [&](const auto& source) HWY_ATTR {
      for_vectors(sizes_.channels, [&](auto at) HWY_ATTR {
        const Streams<N> y = source(at);
        Vec w = load(dh, at);
        if (gain != nullptr) {
          w = hn::Mul(w, load(gain, at));
          const Vec u = collapse<N>(y, pre);
          u_u = hn::MulAdd(u, u, u_u);
          unroll<N>([&](int i) HWY_ATTR { u_y[i] = hn::MulAdd(u, y[i], u_y[i]); });
        }
        unroll<N>([&](int i) HWY_ATTR { w_y[i] = hn::MulAdd(w, y[i], w_y[i]); });
      });
    });
    float r = 1;
    float k = 0;
    if (gain != nullptr) {
      r = inverse_rms(sum_lanes(u_u), sizes_.channels, options_.norm_eps);
      k = r * r * r * sum_lanes(collapse<N>(w_y, pre)) / static_cast<float>(sizes_.channels);
    }
    r_[t] = r;
    k_[t] = k;
    unroll<N>([&](int i) HWY_ATTR {
      const float d_pre = sum_lanes(hn::NegMulAdd(splat(k), u_y[i], hn::Mul(splat(r), w_y[i])));
      if (in_.pre) {
        row(d_in_.pre, token)[i] = d_pre;
      } else {
        d_maps_[i][t] += d_pre;
      }
    });
  }

  /// Puts some channels of a token's y into scratch, with all of their gradient but the
  /// projection's: the output's own, the streams' norm's, and the collapse's.
  HWY_NOINLINE HWY_FLATTEN void gather(Range tile, int64_t t, Range channels) {
    const int64_t token = tile.begin + t;
    const Streams<N> pre = collapse_weights<N>(in_, mappings_, tile, t);
    const StoredStreams<N, T> given{row<T>(d_out_.y, token), sizes_.channels};
    const T* dh = row<T>(d_out_.block_in, token);
    const float* gain = row(in_.gain);
    float* d_gain = row(layout_.d_gain, thread_);
    float* kept_y = scratch_.y[t];
    float* kept_dy = scratch_.dy[t];
    const Vec pull = splat(pull_[t]);
    const Vec r = splat(r_[t]);
    const Vec k = splat(k_[t]);
    with_source<N, T>(in_, token, [&](const auto& source) HWY_ATTR {
      for_vectors(channels, [&](auto at) HWY_ATTR {
        const Streams<N> y = source(at);
        Vec du = dh != nullptr ? load(dh, at) : zero();
        if (gain != nullptr) {
          const Vec u = collapse<N>(y, pre);
          du = hn::Mul(du, r);
          store(hn::MulAdd(du, u, load(d_gain + at.index)), d_gain + at.index);
          du = hn::NegMulAdd(k, u, hn::Mul(du, load(gain, at)));
        }
        const Streams<N> dy = given.data != nullptr ? given(at) : zeros<N>();
        unroll<N>([&](int i) HWY_ATTR {
          const int64_t column = (at.index - channels.begin) * N + i * kLanes;
          store(y[i], kept_y + column);
          store(hn::MulAdd(pre[i], du, hn::MulAdd(pull, y[i], dy[i])), kept_dy + column);
        });
      });
    });
  }

  /// Takes the whole gradient of some channels of a token's y back through the entry stage.
  template <class Source>
  HWY_NOINLINE HWY_FLATTEN void leave(int64_t token, Range channels, Source gradient) const {
    T* dx = row<T>(d_in_.x, token);
    const int64_t stride = sizes_.channels;
    if (!in_.out) {
      for_vectors(channels, [&](auto at) HWY_ATTR {
        const Streams<N> dy = gradient(at);
        unroll<N>([&](int i) HWY_ATTR { store(dy[i], dx + i * stride, at); });
      });
      return;
    }
    const EnteringStreams<N, T> entry(in_, token);
    T* d_block = row<T>(d_in_.out, token);
    auto d_res = zeros<N * N>();
    Streams<N> d_post = zeros<N>();
    for_vectors(channels, [&](auto at) HWY_ATTR {
      const Streams<N> dy = gradient(at);
      store(collapse<N>(dy, entry.post), d_block, at);
      if (dx == nullptr) return;
      const Streams<N> x = entry.x(at);
      const Vec block = load(entry.out, at);
      unroll<N>([&](int j) HWY_ATTR {
        Streams<N> weights;
        unroll<N>([&](int i) HWY_ATTR {
          weights[i] = entry.res[j * N + i];
          d_res[j * N + i] = hn::MulAdd(x[j], dy[i], d_res[j * N + i]);
        });
        d_post[j] = hn::MulAdd(block, dy[j], d_post[j]);
        store(collapse<N>(dy, weights), dx + j * stride, at);
      });
    });
    if (dx == nullptr) return;
    const auto add = [&](Vec sum, float& to)
                         HWY_ATTR { to = sum_lanes(sum) + (channels.begin == 0 ? 0 : to); };
    unroll<N * N>([&](int i) HWY_ATTR { add(d_res[i], row(d_in_.res, token)[i]); });
    unroll<N>([&](int i) HWY_ATTR { add(d_post[i], row(d_in_.post, token)[i]); });
  }

  const MhcOptions& options_;
  const MhcInputs& in_;
  const MhcOutputs& d_out_;
  const MhcInputs& d_in_;
  MhcSizes sizes_;
  const BackwardLayout& layout_;
  int thread_;
  BackwardScratch scratch_;
  Maps mappings_;
  std::array<TileRow, Maps::kMaps> d_maps_{};
  TileRow pull_{}, r_{}, k_{};
};

void mhc_backward(const MhcOptions& options, const MhcInputs& in, const View& saved,
                  const MhcOutputs& d_out, const MhcInputs& d_in, Address workspace) {
  const MhcSizes sizes(options, in);
  Carver carver(workspace);
  const BackwardLayout layout(options, sizes, thread_count(), carver);
  with_streams(sizes, [&]<int N, class T>() HWY_ATTR {
    if (in.phi) layout.projection.pack(in.phi);
    parallel_for(sizes.tokens, kTile, [&](Range share, int thread) HWY_ATTR {
      Backward<N, T>(options, in, d_out, d_in, layout, thread).run(share, saved);
    });
  });
  if (in.phi) {
    layout.projection.write(d_in.phi);
    sum_partials(layout.d_alpha, d_in.alpha);
    sum_partials(layout.d_bias, d_in.bias);
  }
  if (in.gain) sum_partials(layout.d_gain, d_in.gain);
}

}  // namespace braid::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace braid::kernels {

HWY_EXPORT(mhc_backward);

int64_t mhc_backward_workspace(const MhcOptions& options, const MhcInputs& in, int threads) {
  return carved_bytes<HWY_NAMESPACE::BackwardLayout>(options, HWY_NAMESPACE::MhcSizes(options, in),
                                                     threads);
}

void mhc_backward(const MhcOptions& options, const MhcInputs& in, const View& saved,
                  const MhcOutputs& d_out, const MhcInputs& d_in, Address workspace) {
  HWY_DYNAMIC_DISPATCH(mhc_backward)(options, in, saved, d_out, d_in, workspace);
}

}  // namespace braid::kernels
#endif
