#include "braid/backend/cpu/kernels/kernels.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "braid/backend/cpu/kernels/logits.cpp"
#include <hwy/foreach_target.h>

#include "braid/backend/cpu/simd/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace braid::cpu::HWY_NAMESPACE {

constexpr int64_t kBlockTokens = 1024;
constexpr int64_t kBlockVocab = 2048;

/// Room for the largest block of logits.
struct LogitWorkspace {
  View logits;
  View dx;  ///< Summed over the vocabulary in f32, whatever the dtype of x.
  Address matmul_scratch;

  LogitWorkspace(const LogitInputs& in, WorkspaceAllocator& allocator) {
    const View x = in.x.slice({0, std::min(in.x.rows, kBlockTokens)});
    const View head = in.head.slice({0, std::min(in.head.rows, kBlockVocab)});
    logits = allocator.matrix(DType::F32, x.rows, head.rows);
    dx = allocator.matrix(DType::F32, x.rows, x.columns);
    const View d_head{{}, DType::F32, head.rows, head.columns};
    matmul_scratch = allocator.bytes(
        std::max({matmul_workspace(x, head, logits), matmul_workspace(logits, head, dx),
                  matmul_workspace(logits, x, d_head)}));
  }
};

/// Computes each block of logits, and calls `visit(logits, tokens, vocab)`.
template <class Visit>
void for_logits(const LogitInputs& in, const LogitWorkspace& buffers, const Visit& visit) {
  for_blocks({0, in.x.rows}, kBlockTokens, [&](Range tokens) {
    for_blocks({0, in.head.rows}, kBlockVocab, [&](Range vocab) {
      const View logits{buffers.logits.address, DType::F32, tokens.size(), vocab.size()};
      matmul({in.x.slice(tokens)}, transposed(in.head.slice(vocab)), logits, Write::Overwrite,
             buffers.matmul_scratch);
      visit(logits, tokens, vocab);
    });
  });
}

/// log(exp(earlier) + the sum of exp(logit)).
HWY_FLATTEN float extend_logsumexp(float earlier, const float* logits, int64_t count) {
  const Vec nothing = splat(-INFINITY);
  Vec peaks = splat(earlier);
  for_vectors(count,
              [&](auto at) INLINED { peaks = hn::Max(peaks, pad(load(logits, at), at, nothing)); });
  const float peak = max_lanes(peaks);
  Vec sum = zero();
  for_vectors(count, [&](auto at) INLINED {
    sum = hn::Add(sum, pad(exp(hn::Sub(load(logits, at), splat(peak))), at, zero()));
  });
  return peak + std::log(sum_lanes(sum) + std::exp(earlier - peak));
}

void logit_statistics_forward(const LogitInputs& in, const View& logsumexp,
                              const View& target_logits, Address workspace) {
  fill(logsumexp, -INFINITY);
  fill(target_logits, 0);
  WorkspaceAllocator allocator(workspace);
  for_logits(in, LogitWorkspace(in, allocator),
             [&](const View& logits, Range tokens, Range vocab) HWY_ATTR {
               parallel_for(logits.rows, [&](Range share, int) HWY_ATTR {
                 for (int64_t i = share.begin; i < share.end; ++i) {
                   const int64_t t = tokens.begin + i;
                   *row(logsumexp, t) =
                       extend_logsumexp(*row(logsumexp, t), row(logits, i), vocab.size());
                   const int64_t target = *row<int32_t>(in.targets, t) - in.first_token_id;
                   if (vocab.contains(target))
                     *row(target_logits, t) = row(logits, i)[target - vocab.begin];
                 }
               });
             });
}

void logit_statistics_backward(const LogitInputs& in, const View& logsumexp,
                               const View& d_logsumexp, const View& d_target_logits, const View& dx,
                               const View& d_head, Write d_head_write, Address workspace) {
  if (d_head_write == Write::Overwrite) fill(d_head, 0);
  if (in.head.rows == 0) fill(dx, 0);
  WorkspaceAllocator allocator(workspace);
  const LogitWorkspace buffers(in, allocator);
  for_logits(in, buffers, [&](const View& logits, Range tokens, Range vocab) HWY_ATTR {
    parallel_for(logits.rows, [&](Range share, int) HWY_ATTR {
      for (int64_t i = share.begin; i < share.end; ++i) {
        const int64_t t = tokens.begin + i;
        const Vec shift = splat(*row(logsumexp, t));
        const Vec weight = splat(*row(d_logsumexp, t));
        float* values = row(logits, i);  // Each logit gives way to its gradient.
        for_vectors(vocab.size(), [&](auto at) INLINED {
          store(hn::Mul(weight, exp(hn::Sub(load(values, at), shift))), values, at);
        });
        const int64_t target = *row<int32_t>(in.targets, t) - in.first_token_id;
        if (vocab.contains(target)) values[target - vocab.begin] += *row(d_target_logits, t);
      }
    });
    const View sum = buffers.dx.slice({0, tokens.size()});
    matmul({logits}, {in.head.slice(vocab)}, sum,
           vocab.begin == 0 ? Write::Overwrite : Write::Accumulate, buffers.matmul_scratch);
    if (vocab.end == in.head.rows) copy(sum, dx.slice(tokens), Write::Overwrite);
    if (!d_head) return;
    matmul(transposed(logits), {in.x.slice(tokens)}, d_head.slice(vocab), Write::Accumulate,
           buffers.matmul_scratch);
  });
}

}  // namespace braid::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace braid::cpu {

HWY_EXPORT(logit_statistics_forward);
HWY_EXPORT(logit_statistics_backward);

int64_t logit_statistics_workspace(const LogitInputs& in) {
  return workspace_bytes_aligned<HWY_NAMESPACE::LogitWorkspace>(kAlignment, in);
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

}  // namespace braid::cpu
#endif
