#include <fmt/format.h>

#include <cmath>

#include "braid/base/random.h"
#include "braid/check/trial.h"

namespace braid::check {
namespace {

struct LossCase {
  int64_t tokens, width, vocab;
  kernels::Write write = kernels::Write::Overwrite;
  int64_t first_token_id = 0;  ///< So many more entries lie on each side of the head.
  double deviation = 2;        ///< The logits' standard deviation.
  bool has_nan = false;        ///< Whether the first token has a NaN.
  bool is_joined = false;      ///< Whether one kernel takes both passes.

  std::string describe(DType dtype) const {
    return fmt::format(
        "{}, {} tokens of {}, {} vocabulary entries from {}, logits of about {}{}{}{}",
        name_of(dtype), tokens, width, vocab, first_token_id, deviation,
        write == kernels::Write::Accumulate ? ", accumulating" : "", has_nan ? ", a NaN" : "",
        is_joined ? ", in one pass" : "");
  }

  void run(Trial& trial, DType dtype) const {
    using kernels::View;
    const View x = trial.given(dtype, tokens, width,
                               [&](int64_t i) { return has_nan && i == 0 ? NAN : normal('x', i); });
    const View head = trial.normal(dtype, vocab, width, deviation / std::sqrt(width));
    // The first targets lie on both sides of each end of the head.
    const std::array<int64_t, 4> edges = {first_token_id, first_token_id + vocab - 1,
                                          first_token_id + vocab,
                                          std::max<int64_t>(first_token_id - 1, 0)};
    const View targets = trial.given(DType::I32, tokens, 1, [&](int64_t i) {
      return i < std::ssize(edges)
                 ? edges.at(i)
                 : static_cast<int64_t>(hash('t', i) % (vocab + 2 * first_token_id));
    });
    const kernels::LogitInputs in{x, head, targets, first_token_id};
    const Address workspace =
        trial.workspace(is_joined ? trial.workspaces.logit_statistics_both_workspace(in)
                                  : trial.workspaces.logit_statistics_workspace(in));

    const View logsumexp = trial.blank(DType::F32, tokens, 1);
    const View target_logits = trial.blank(DType::F32, tokens, 1);
    const View d_logsumexp = trial.normal(DType::F32, tokens, 1);
    const View d_target_logits = trial.normal(DType::F32, tokens, 1);
    const View dx = trial.blank(dtype, tokens, width);
    const View d_head = write == kernels::Write::Accumulate ? trial.normal(DType::F32, vocab, width)
                                                            : trial.blank(DType::F32, vocab, width);
    if (is_joined) {
      trial.kernels.logit_statistics_both(in, logsumexp, target_logits, d_logsumexp,
                                          d_target_logits, dx, d_head, write, workspace);
    } else {
      trial.kernels.logit_statistics_forward(in, logsumexp, target_logits, workspace);
      trial.kernels.logit_statistics_backward(in, logsumexp, d_logsumexp, d_target_logits, dx,
                                              d_head, write, workspace);
    }

    // A weight is as exact as its logit, and the logits' gradient has the dtype of x.
    const double tolerance = dtype == DType::BF16 ? 2e-2 : 2e-5 * deviation;
    trial.expect("logsumexp", logsumexp);
    trial.expect("target_logits", target_logits);
    trial.expect("dx", dx, tolerance);
    trial.expect("d_head", d_head, tolerance);
  }
};

}  // namespace

KernelCases loss_cases() {
  using enum kernels::Write;
  KernelCases cases;
  for (const DType dtype : {DType::F32, DType::BF16}) {
    for (const LossCase& one :
         std::initializer_list<LossCase>{{13, 24, 37},
                                         {70, 64, 1200, Accumulate, 600},
                                         {13, 7, 5, Accumulate, 3},
                                         {13, 24, 37, Accumulate, 0, 2, false, true},
                                         // Several chunks of vocabulary entries, and of tokens.
                                         {9, 8, 8192 + 136 + 3},
                                         {4096 + 5, 8, 11},
                                         // Logits whose exponentials overflow.
                                         {13, 24, 37, Overwrite, 0, 60},
                                         {13, 24, 37, Overwrite, 0, 2, true},
                                         // No vocabulary entries, and no tokens.
                                         {13, 24, 0, Overwrite, 5},
                                         {0, 24, 37},
                                         {0, 24, 37, Accumulate}}) {
      cases.push_back(
          {"logit_statistics", one.describe(dtype), [=](Trial& trial) { one.run(trial, dtype); }});
    }
  }
  // The tuner's smaller chunks.
  for (const auto& [one, count] : {std::pair(LossCase{9, 8, 4096 + 136 + 3, Accumulate}, 3),
                                   std::pair(LossCase{2048 + 5, 8, 11}, 2)}) {
    add_candidates(cases,
                   {"logit_statistics", one.describe(DType::BF16),
                    [loss = one](Trial& trial) { loss.run(trial, DType::BF16); }},
                   count);
  }
  return cases;
}

}  // namespace braid::check
