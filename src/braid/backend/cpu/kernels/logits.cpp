#include <numbers>

#include "braid/backend/cpu/kernels/kernels.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "braid/backend/cpu/kernels/logits.cpp"
#include <hwy/foreach_target.h>

#include "braid/backend/cpu/simd/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace braid::cpu::HWY_NAMESPACE {

constexpr int64_t kBlockVocab = 2048;
constexpr float kLog2E = std::numbers::log2e_v<float>;

/// Whether a block of tokens has room for all its logits, or for those of kBlockVocab entries.
enum class KeptLogits : bool { Some, All };

/// log(exp(earlier) + the sum of exp(logit)).
HWY_FLATTEN float extend_logsumexp(float earlier, const float* logits, int64_t count) {
  const Vec nothing = splat(-INFINITY);
  Vec peaks = splat(earlier);
  for_vectors(count,
              [&](auto at) INLINED { peaks = hn::Max(peaks, pad(load(logits, at), at, nothing)); });
  const float peak = max_lanes(peaks);
  Vec sum = zero();
  for_vectors(count, [&](auto at) INLINED {
    const Vec power = hn::Mul(hn::Sub(load(logits, at), splat(peak)), splat(kLog2E));
    sum = hn::Add(sum, pad(exp2<float>(power), at, zero()));
  });
  return peak + std::log(sum_lanes(sum) + std::exp(earlier - peak));
}

/// The steps of both passes, each for one block of tokens and vocabulary.
class LogitBlocks {
 public:
  LogitBlocks(const LogitInputs& in, KeptLogits kept, WorkspaceAllocator& allocator)
      : in_(in), keeps_all_(kept == KeptLogits::All) {
    // Each block of tokens passes over the whole head and its gradient, so it cannot be small.
    // One pass and two take the same blocks, and so give the same bits.
    block_tokens_ = in.head.rows <= 65536 ? 512 : 256;
    const View x = in.x.slice({0, std::min(in.x.rows, block_tokens_)});
    const View head = in.head.slice({0, std::min(in.head.rows, kBlockVocab)});
    logits_ = allocator.matrix(DType::F32, keeps_all_ ? in.head.rows : head.rows, x.rows);
    d_logits_ = x.dtype == DType::F32 ? View{} : allocator.matrix(x.dtype, x.rows, head.rows);
    dx_ = allocator.matrix(DType::F32, x.rows, x.columns);
    const View logits{{}, DType::F32, x.rows, head.rows}, d_logits{{}, x.dtype, x.rows, head.rows};
    const View d_head{{}, DType::F32, head.rows, head.columns};
    matmul_scratch_ = allocator.bytes(
        std::max({matmul_workspace(x, head, logits), matmul_workspace(d_logits, head, dx_),
                  matmul_workspace(d_logits, x, d_head)}));
  }

  /// Calls each `sweep(tokens, vocab)` over the whole vocabulary, for one block of tokens at a
  /// time.
  template <class... Sweeps>
  void for_each(const Sweeps&... sweeps) const {
    for_blocks({0, in_.x.rows}, block_tokens_, [&](Range tokens) {
      (for_blocks({0, in_.head.rows}, kBlockVocab, [&](Range vocab) { sweeps(tokens, vocab); }),
       ...);
    });
  }

  void compute(Range tokens, Range vocab) const {
    matmul({in_.x.slice(tokens)}, transposed(in_.head.slice(vocab)), logits_of(tokens, vocab),
           Write::Overwrite, matmul_scratch_);
  }

  void add_statistics(Range tokens, Range vocab, const View& logsumexp,
                      const View& target_logits) const {
    const View logits = logits_of(tokens, vocab);
    parallel_for(logits.rows, [&](Range share, int) HWY_ATTR {
      for (int64_t i = share.begin; i < share.end; ++i) {
        const int64_t t = tokens.begin + i;
        *row(logsumexp, t) = extend_logsumexp(*row(logsumexp, t), row(logits, i), vocab.size());
        if (vocab.contains(target_of(t)))
          *row(target_logits, t) = row(logits, i)[target_of(t) - vocab.begin];
      }
    });
  }

  void add_gradients(Range tokens, Range vocab, const View& logsumexp, const View& d_logsumexp,
                     const View& d_target_logits, const View& dx, const View& d_head) const {
    const View logits = logits_of(tokens, vocab);
    // In f32, each logit gives way to its gradient.
    const View d_logits{(d_logits_ ? d_logits_ : logits).address, in_.x.dtype, logits.rows,
                        logits.columns};
    with_type(d_logits.dtype, [&]<class T>(T) HWY_ATTR {
      parallel_for(logits.rows, [&](Range share, int) HWY_ATTR {
        for (int64_t i = share.begin; i < share.end; ++i) {
          const int64_t t = tokens.begin + i;
          differentiate(row(logits, i), vocab.size(), *row(logsumexp, t), *row(d_logsumexp, t),
                        target_of(t) - vocab.begin, *row(d_target_logits, t), row<T>(d_logits, i));
        }
      });
    });
    const View sum = dx_.slice({0, tokens.size()});
    matmul({d_logits}, {in_.head.slice(vocab)}, sum,
           vocab.begin == 0 ? Write::Overwrite : Write::Accumulate, matmul_scratch_);
    if (vocab.end == in_.head.rows) copy(sum, dx.slice(tokens), Write::Overwrite);
    if (!d_head) return;
    matmul(transposed(d_logits), {in_.x.slice(tokens)}, d_head.slice(vocab), Write::Accumulate,
           matmul_scratch_);
  }

 private:
  int64_t target_of(int64_t token) const {
    return *row<int32_t>(in_.targets, token) - in_.first_token_id;
  }

  View logits_of(Range tokens, Range vocab) const {
    return {(keeps_all_ ? logits_.slice(vocab) : logits_).address, DType::F32, tokens.size(),
            vocab.size()};
  }

  /// The `target` is an index of the logits, and may lie outside them.
  template <class T>
  static HWY_FLATTEN void differentiate(const float* logits, int64_t count, float logsumexp,
                                        float d_logsumexp, int64_t target, float d_target, T* to) {
    const auto gradient = [&](auto at) INLINED {
      const Vec power = hn::Mul(hn::Sub(load(logits, at), splat(logsumexp)), splat(kLog2E));
      return hn::Mul(splat(d_logsumexp), exp2<float>(power));
    };
    const bool has_target = Range{0, count}.contains(target);
    const Vec of_target = has_target ? hn::Add(gradient(Tail{target, 1}), splat(d_target)) : zero();
    for_vectors(count, [&](auto at) INLINED {
      __builtin_prefetch(logits + at.index + kBlockVocab / 2);
      store(gradient(at), to, at);
    });
    if (has_target) store(of_target, to, Tail{target, 1});
  }

  const LogitInputs& in_;
  bool keeps_all_;
  int64_t block_tokens_;
  View logits_;    // Blocks of [tokens, vocabulary], end to end.
  View d_logits_;  // One block, in the dtype of x.
  View dx_;        // Summed over the vocabulary in f32, whatever the dtype of x.
  Address matmul_scratch_;
};

void clear_statistics(const View& logsumexp, const View& target_logits) {
  fill(logsumexp, -INFINITY);
  fill(target_logits, 0);
}

void clear_gradients(const LogitInputs& in, const View& dx, const View& d_head, Write write) {
  if (write == Write::Overwrite) fill(d_head, 0);
  if (in.head.rows == 0) fill(dx, 0);
}

void logit_statistics_forward(const LogitInputs& in, const View& logsumexp,
                              const View& target_logits, Address workspace) {
  clear_statistics(logsumexp, target_logits);
  WorkspaceAllocator allocator(workspace);
  const LogitBlocks blocks(in, KeptLogits::Some, allocator);
  blocks.for_each([&](Range tokens, Range vocab) HWY_ATTR {
    blocks.compute(tokens, vocab);
    blocks.add_statistics(tokens, vocab, logsumexp, target_logits);
  });
}

void logit_statistics_backward(const LogitInputs& in, const View& logsumexp,
                               const View& d_logsumexp, const View& d_target_logits, const View& dx,
                               const View& d_head, Write d_head_write, Address workspace) {
  clear_gradients(in, dx, d_head, d_head_write);
  WorkspaceAllocator allocator(workspace);
  const LogitBlocks blocks(in, KeptLogits::Some, allocator);
  blocks.for_each([&](Range tokens, Range vocab) HWY_ATTR {
    blocks.compute(tokens, vocab);
    blocks.add_gradients(tokens, vocab, logsumexp, d_logsumexp, d_target_logits, dx, d_head);
  });
}

void logit_statistics_both(const LogitInputs& in, const View& logsumexp, const View& target_logits,
                           const View& d_logsumexp, const View& d_target_logits, const View& dx,
                           const View& d_head, Write d_head_write, Address workspace) {
  clear_statistics(logsumexp, target_logits);
  clear_gradients(in, dx, d_head, d_head_write);
  WorkspaceAllocator allocator(workspace);
  const LogitBlocks blocks(in, KeptLogits::All, allocator);
  blocks.for_each(
      [&](Range tokens, Range vocab) HWY_ATTR {
        blocks.compute(tokens, vocab);
        blocks.add_statistics(tokens, vocab, logsumexp, target_logits);
      },
      [&](Range tokens, Range vocab) HWY_ATTR {
        blocks.add_gradients(tokens, vocab, logsumexp, d_logsumexp, d_target_logits, dx, d_head);
      });
}

}  // namespace braid::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace braid::cpu {

HWY_EXPORT(logit_statistics_forward);
HWY_EXPORT(logit_statistics_backward);
HWY_EXPORT(logit_statistics_both);

int64_t logit_statistics_workspace(const LogitInputs& in) {
  return workspace_bytes_aligned<HWY_NAMESPACE::LogitBlocks>(kAlignment, in,
                                                             HWY_NAMESPACE::KeptLogits::Some);
}

int64_t logit_statistics_both_workspace(const LogitInputs& in) {
  return workspace_bytes_aligned<HWY_NAMESPACE::LogitBlocks>(kAlignment, in,
                                                             HWY_NAMESPACE::KeptLogits::All);
}

void logit_statistics_forward(const LogitInputs& in, const View& logsumexp,
                              const View& target_logits, Address workspace) {
  HWY_DYNAMIC_DISPATCH(logit_statistics_forward)(in, logsumexp, target_logits, workspace);
}

void logit_statistics_backward(const LogitInputs& in, const View& logsumexp,
                               const View& d_logsumexp, const View& d_target_logits, const View& dx,
                               const View& d_head, Write d_head_write, Address workspace) {
  HWY_DYNAMIC_DISPATCH(logit_statistics_backward)
  (in, logsumexp, d_logsumexp, d_target_logits, dx, d_head, d_head_write, workspace);
}

void logit_statistics_both(const LogitInputs& in, const View& logsumexp, const View& target_logits,
                           const View& d_logsumexp, const View& d_target_logits, const View& dx,
                           const View& d_head, Write d_head_write, Address workspace) {
  HWY_DYNAMIC_DISPATCH(logit_statistics_both)
  (in, logsumexp, target_logits, d_logsumexp, d_target_logits, dx, d_head, d_head_write, workspace);
}

}  // namespace braid::cpu
#endif
