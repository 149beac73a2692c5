#include "braid/backend/cpu/kernels/kernels.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "braid/backend/cpu/kernels/mhc/backward.cpp"
#include <hwy/foreach_target.h>

#include "braid/backend/cpu/kernels/mhc/projection_gradient-inl.h"

HWY_BEFORE_NAMESPACE();
namespace braid::cpu::HWY_NAMESPACE {

struct BackwardScratch {
  float *y, *projected;  ///< A chunk of the streams, and the projection's part of their gradient.
  float *even_y, *dy;    ///< One token's row of a chunk, which stays in the nearest cache.
  float* history;

  BackwardScratch(const MhcOptions& options, WorkspaceAllocator& allocator)
      : y(allocator.floats(kChunkSize)),
        projected(allocator.floats(kChunkSize)),
        even_y(allocator.floats(kChunkStride)),
        dy(allocator.floats(kChunkStride)),
        history(allocator.floats(sinkhorn_history_size(options))) {}
};

struct BackwardWorkspace {
  ProjectionGradient projection;
  PerThread<BackwardScratch> scratch;
  View d_alpha, d_bias, d_norm_weight;  ///< A row of partial sums for each thread.

  BackwardWorkspace(const MhcOptions& options, const MhcSizes& sizes, int threads,
                    WorkspaceAllocator& allocator)
      : projection(sizes, threads, allocator),
        scratch(threads, allocator, options),
        d_alpha(allocator.matrix(DType::F32, threads, kMaxLanes)),
        d_bias(allocator.matrix(DType::F32, threads, round_up(sizes.maps, kMaxLanes))),
        d_norm_weight(allocator.matrix(DType::F32, threads, sizes.padded_channels())) {}
};

/// One thread's backward pass. It goes over a tile twice, since the mappings' gradient needs sums
/// over all of a token's channels. It never reads y: mixing it anew from x, which it needs anyway,
/// is cheaper.
///
/// Below, u is the collapsed block input, r its inverse RMS, g the norm weight, h = r u g, and
/// w = g dh. Then du = r w - k u, where k = r^3 mean(w u). Without the norm, r = 1 and k = 0.
template <int N, class T>
class MhcBackwardPass {
 public:
  MhcBackwardPass(const MhcOptions& options, const MhcInputs& in, const MhcOutputs& d_out,
                  const MhcInputs& d_in, const BackwardWorkspace& buffers, int thread)
      : options_(options),
        in_(in),
        d_out_(d_out),
        d_in_(d_in),
        sizes_(options, in),
        n_{options.streams},
        buffers_(buffers),
        thread_(thread),
        scratch_(buffers.scratch.of(thread, options)),
        mappings_(options, in),
        writer_(n_, d_in.x, d_in.x.address == d_out.y.address) {}

  void run(Range share, const View& saved) {
    buffers_.projection.clear(thread_);
    std::fill_n(row(buffers_.d_norm_weight, thread_), buffers_.d_norm_weight.columns, 0.0F);
    for_blocks(share, kTile, [&](Range tile) HWY_ATTR {
      const Range next = intersect(tile.shifted(kTile), share);
      prefetcher_.aim({d_out_.y, d_out_.block_in, in_.out, in_.x}, next);
      prefetch_rows({in_.pre, in_.post, in_.res, saved, d_out_.pre, d_out_.post, d_out_.res,
                     d_in_.pre, d_in_.post, d_in_.res},
                    next);
      if (in_.phi || in_.pre || !d_out_.y) return run_tile(tile, saved);
      for (int64_t token = tile.begin; token < tile.end; ++token) {
        for_blocks({0, sizes_.channels}, chunk_channels(n_), [&](Range channels) HWY_ATTR {
          leave(token, channels, StoredStreams<N, T>{n_, row<T>(d_out_.y, token), sizes_.channels});
        });
      }
    });
    mappings_.write_weight_gradients(row(buffers_.d_alpha, thread_), row(buffers_.d_bias, thread_));
  }

 private:
  void run_tile(Range tile, const View& saved) {
    if (in_.phi) {
      read_columns(saved, tile, saved.columns, mappings_.saved.data());
      read_columns(d_out_.pre, tile, n_, &d_maps_[0]);
      read_columns(d_out_.post, tile, n_, &d_maps_[mappings_.first_post()]);
      read_columns(d_out_.res, tile, sizes_.maps - mappings_.first_res(),
                   &d_maps_[mappings_.first_res()]);
      mappings_.map_pre();
    }
    std::fill(row(d_in_.pre, tile.begin), row(d_in_.pre, tile.end), 0.0F);
    for (int64_t t = 0; d_out_.block_in && t < tile.size(); ++t) through_collapse(tile, t);
    if (in_.phi) mappings_.backward(d_maps_, pull_, n_ * sizes_.channels, scratch_.history);
    for_blocks({0, sizes_.channels}, chunk_channels(n_), [&](Range channels) HWY_ATTR {
      const ProjectionGradient& projection = buffers_.projection;
      if (in_.phi)
        projection.project_back(d_maps_.data(), scratch_.projected, channels, prefetcher_);
      for (int64_t t = 0; t < tile.size(); ++t) {
        gather(tile, t, channels);
        leave(tile.begin + t, channels, ScratchStreams<N>{n_, scratch_.dy, channels.begin});
      }
      if (in_.phi) projection.add(d_maps_.data(), scratch_.y, tile, channels, thread_, prefetcher_);
    });
  }

  /// Finds a token's r and k, and the gradient of its `pre`: du . y[i] = r w . y[i] - k u . y[i].
  HWY_NOINLINE HWY_FLATTEN void through_collapse(Range tile, int64_t t) {
    const StreamCount<N> n = n_;  // Vector stores may alias anything but a local.
    const int64_t token = tile.begin + t;
    const T* dh = row<T>(d_out_.block_in, token);
    const float* norm_weight = row(in_.norm_weight);
    Streams<N> d_pre;
    with_source<T>(n, in_, token, [&]<class Source>(const Source& source) INLINED {
      constexpr int kTerms = Source::kTerms;
      const auto weights = source.unmix(mappings_.collapse_weights(in_, tile, t));
      auto w_dots = zeros<kTerms>();
      auto u_dots = zeros<kTerms>();
      Vec u_u = zero();
      for_vectors<1>({0, sizes_.channels}, prefetcher_, [&](auto at) INLINED {
        source.prefetch(at.index);
        __builtin_prefetch(dh + sizes_.channels + at.index);
        const auto terms = source.read(at);
        Vec w = load(dh, at);
        if (norm_weight != nullptr) {
          w = hn::Mul(w, load(norm_weight, at));
          const Vec u = weighted_sum(n, terms, weights);
          u_u = hn::MulAdd(u, u, u_u);
          n.template each<kTerms>([&](int i)
                                      INLINED { u_dots[i] = hn::MulAdd(u, terms[i], u_dots[i]); });
        }
        n.template each<kTerms>([&](int i)
                                    INLINED { w_dots[i] = hn::MulAdd(w, terms[i], w_dots[i]); });
      });
      if (norm_weight != nullptr) {
        const float r = r_[t] = inverse_rms(sum_lanes(u_u), sizes_.channels, options_.norm_eps);
        k_[t] = r * r * r * sum_lanes(weighted_sum(n, w_dots, weights)) /
                static_cast<float>(sizes_.channels);
        n.template each<kTerms>([&](int i) INLINED {
          w_dots[i] = hn::NegMulAdd(splat(k_[t]), u_dots[i], hn::Mul(splat(r), w_dots[i]));
        });
      }
      d_pre = source.mix(w_dots);
    });
    n.each([&](int i) INLINED {
      if (in_.pre) {
        row(d_in_.pre, token)[i] = sum_lanes(d_pre[i]);
      } else {
        d_maps_[i][t] += sum_lanes(d_pre[i]);
      }
    });
  }

  /// Puts some channels of a token's y into scratch, and sums their gradient: the output's own,
  /// the projection's, the streams' norm's, and the collapse's.
  HWY_NOINLINE HWY_FLATTEN void gather(Range tile, int64_t t, Range channels) {
    const StreamCount<N> n = n_;
    const int64_t token = tile.begin + t;
    const Streams<N> pre = mappings_.collapse_weights(in_, tile, t);
    const StoredStreams<N, T> given{n, row<T>(d_out_.y, token), sizes_.channels};
    const T* dh = row<T>(d_out_.block_in, token);
    const float* norm_weight = row(in_.norm_weight);
    float* d_norm_weight = row(buffers_.d_norm_weight, thread_);
    const auto row_at = [&](float* data) INLINED {
      return ScratchStreams<N>{n, data, channels.begin};
    };
    // In pairs, an even token's y waits for the next one's, if there is one.
    const bool projects = sizes_.maps > 0, in_pairs = std::is_same_v<T, Bf16> && sizes_.in_pairs;
    const bool is_odd = t % 2 == 1, joins = in_pairs && (is_odd || t + 1 == tile.size());
    const ScratchStreams<N> even_y = row_at(scratch_.even_y), scratch_dy = row_at(scratch_.dy);
    const ScratchStreams<N> projected = row_at(scratch_.projected + t * kChunkStride);
    const ScratchStreams<N> scratch_y =
        in_pairs && !joins ? even_y : row_at(scratch_.y + (in_pairs ? t / 2 : t) * kChunkStride);
    const Vec pull = splat(pull_[t]);
    const Vec r = splat(r_[t]);
    const Vec k = splat(k_[t]);
    with_source<T>(n, in_, token, [&](const auto& source) INLINED {
      for_vectors<lines_of<T>(2)>(channels, prefetcher_, [&](auto at) INLINED {
        Streams<N> y = source.streams(at);
        if (given.data != nullptr) given.prefetch(at.index);
        Streams<N> dy = given.data != nullptr ? given.read(at) : zeros<N>();
        Vec du = dh != nullptr ? load(dh, at) : zero();
        if (norm_weight != nullptr) {
          const Vec u = weighted_sum(n, y, pre);
          du = hn::Mul(du, r);
          const Vec sum = hn::MulAdd(du, u, load(d_norm_weight + at.index));
          du = hn::NegMulAdd(k, u, hn::Mul(du, load(norm_weight, at)));
          store(sum, d_norm_weight + at.index);
        }
        n.each([&](int i)
                   INLINED { dy[i] = hn::MulAdd(pre[i], du, hn::MulAdd(pull, y[i], dy[i])); });
        if (projects) {
          const Streams<N> more = projected.read(at);
          n.each([&](int i) INLINED { dy[i] = hn::Add(dy[i], more[i]); });
          if (joins) {
            const Streams<N> even = is_odd ? even_y.read(at) : y;
            n.each([&](int i) INLINED { y[i] = make_pairs(even[i], is_odd ? y[i] : zero()); });
          }
          scratch_y.write(y, at);
        }
        scratch_dy.write(dy, at);
      });
    });
  }

  /// Takes the whole gradient of some channels of a token's y back through the entry stage.
  template <class Gradient>
  HWY_NOINLINE HWY_FLATTEN void leave(int64_t token, Range channels, Gradient gradient) {
    // Where this is the only stage, it has all the prefetching to do.
    constexpr bool kAlone = !std::is_same_v<Gradient, ScratchStreams<N>>;
    const StreamCount<N> n = n_;
    const auto dx = writer_.begin(token, channels);
    if (!in_.out) {
      for_vectors(channels, [&](auto at) INLINED {
        Streams<N> dy = gradient.read(at);
        round_to<T>(n, dy);
        dx.write(dy, at);
      });
      return writer_.end(token, channels);
    }
    const MixedStreams<N, T> entry(n, in_, token);
    T* d_block = row<T>(d_in_.out, token);
    if (!in_.x) {
      return for_vectors(channels, [&](auto at) INLINED {
        store(entry.unmix(gradient.read(at))[N], d_block, at);
      });
    }
    // Two loops, so that each can keep its n * (n + 1) sums or weights in registers. The loop that
    // sums must come first, as the other may write over the gradient.
    std::array<Streams<N>, N + 1> d_weights;
    n.template each<N + 1>([&](int j) INLINED { d_weights[j] = zeros<N>(); });
    for_vectors<kAlone ? lines_of<T>(N + 1) : 1>(channels, prefetcher_, [&](auto at) INLINED {
      const Streams<N> dy = gradient.read(at);
      const Streams<N + 1> terms = entry.read(at);
      n.template each<N + 1>([&](int j) INLINED {
        n.each([&](int i)
                   INLINED { d_weights[j][i] = hn::MulAdd(terms[j], dy[i], d_weights[j][i]); });
      });
    });
    float* d_res = row(d_in_.res, token);
    float* d_post = row(d_in_.post, token);
    n.template each<N + 1>([&](int j) INLINED {
      float* sums = j < N ? d_res + j * n : d_post;
      n.each([&](int i) INLINED {
        sums[i] = sum_lanes(d_weights[j][i]) + (channels.begin == 0 ? 0 : sums[i]);
      });
    });
    const MixedStreams<N, T> back(n, in_, token);
    for_vectors<kAlone ? lines_of<T>(N + 1) : 1>(channels, prefetcher_, [&](auto at) INLINED {
      Streams<N + 1> terms = back.unmix(gradient.read(at));
      round_to<T>(n, terms);
      dx.write(terms, at);
      store(terms[N], d_block, at);
    });
    writer_.end(token, channels);
  }

  const MhcOptions& options_;
  const MhcInputs& in_;
  const MhcOutputs& d_out_;
  const MhcInputs& d_in_;
  MhcSizes sizes_;
  StreamCount<N> n_;
  const BackwardWorkspace& buffers_;
  int thread_;
  BackwardScratch scratch_;
  Prefetcher prefetcher_;
  Mappings<N> mappings_;
  std::array<TileRow, Mappings<N>::kMaps> d_maps_{};
  TileRow pull_{}, r_{}, k_{};
  StreamWriter<N, T> writer_;
};

void mhc_backward(const MhcOptions& options, const MhcInputs& in, const View& saved,
                  const MhcOutputs& d_out, const MhcInputs& d_in, Address workspace) {
  const MhcSizes sizes(options, in);
  WorkspaceAllocator allocator(workspace);
  const BackwardWorkspace buffers(options, sizes, thread_count(), allocator);
  with_streams(sizes, [&]<int N, class T>() HWY_ATTR {
    if (in.phi) buffers.projection.pack(in.phi);
    parallel_for(sizes.tokens, kTile, [&](Range share, int thread) HWY_ATTR {
      MhcBackwardPass<N, T>(options, in, d_out, d_in, buffers, thread).run(share, saved);
    });
  });
  if (in.phi) {
    buffers.projection.write(d_in.phi);
    sum_partials(buffers.d_alpha, d_in.alpha);
    sum_partials(buffers.d_bias, d_in.bias);
  }
  if (in.norm_weight) sum_partials(buffers.d_norm_weight, d_in.norm_weight);
}

}  // namespace braid::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace braid::cpu {

HWY_EXPORT(mhc_backward);

int64_t mhc_backward_workspace(const MhcOptions& options, const MhcInputs& in, int threads) {
  return workspace_bytes_aligned<HWY_NAMESPACE::BackwardWorkspace>(
      kAlignment, options, HWY_NAMESPACE::MhcSizes(options, in), threads);
}

void mhc_backward(const MhcOptions& options, const MhcInputs& in, const View& saved,
                  const MhcOutputs& d_out, const MhcInputs& d_in, Address workspace) {
  HWY_DYNAMIC_DISPATCH(mhc_backward)(options, in, saved, d_out, d_in, workspace);
}

}  // namespace braid::cpu
#endif
