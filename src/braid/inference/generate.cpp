#include "braid/inference/generate.h"

#include <algorithm>
#include <cmath>
#include <span>

#include "braid/base/random.h"
#include "braid/inference/decoder.h"

namespace braid::inference {
namespace {

struct Candidate {
  float logit = 0;
  int32_t token = 0;
  double weight = 0;
};

/// Moves the `count` likeliest candidates to the front, in any order, and returns them. Of two with
/// equal logits, the lower token counts as the likelier.
std::span<Candidate> likeliest(std::span<Candidate> candidates, int64_t count) {
  std::nth_element(candidates.begin(), candidates.begin() + count, candidates.end(),
                   [](const Candidate& a, const Candidate& b) {
                     return a.logit > b.logit || (a.logit == b.logit && a.token < b.token);
                   });
  return candidates.first(count);
}

double total_weight(std::span<const Candidate> candidates) {
  double total = 0;
  for (const Candidate& candidate : candidates) total += candidate.weight;
  return total;
}

/// The token at which the running sum of weights, from the likeliest on, reaches `sum`. Halving the
/// candidates finds it in linear time, without sorting them.
int32_t token_at(std::span<Candidate> candidates, double sum) {
  while (candidates.size() > 1) {
    const std::span<Candidate> front = likeliest(candidates, std::ssize(candidates) / 2);
    const double weight = total_weight(front);
    candidates = sum <= weight ? front : candidates.subspan(front.size());
    if (sum > weight) sum -= weight;
  }
  return candidates[0].token;
}

}  // namespace

int32_t sample_token(const std::vector<float>& logits, const Sampling& sampling, int64_t index) {
  if (!checkpoint::are_finite(logits)) throw Error("the model's logits are not finite");
  const auto best = std::max_element(logits.begin(), logits.end());
  if (sampling.temperature == 0) return static_cast<int32_t>(best - logits.begin());
  std::vector<Candidate> all(logits.size());
  for (int32_t token = 0; token < std::ssize(all); ++token) all[token] = {logits[token], token};
  const std::span<Candidate> allowed =
      sampling.top_k > 0 && sampling.top_k < std::ssize(all) ? likeliest(all, sampling.top_k) : all;
  for (Candidate& candidate : allowed)
    candidate.weight = std::exp((candidate.logit - *best) / sampling.temperature);
  const double uniform = static_cast<double>(hash(sampling.seed, index) >> 11U) * 0x1p-53;
  return token_at(allowed, uniform * total_weight(allowed));
}

void generate(const SavedModel& saved, const std::vector<int32_t>& prompt, int64_t count,
              const Sampling& sampling, const std::function<bool(int32_t)>& take) {
  // The model never reads the last token.
  Decoder decoder(saved.config, weights_of(saved), std::ssize(prompt),
                  std::ssize(prompt) + count - 1);
  std::vector<int32_t> unread = prompt;
  for (int64_t index = 0; index < count; ++index) {
    unread = {sample_token(decoder.append(unread), sampling, index)};
    if (!take(unread[0])) return;
  }
}

}  // namespace braid::inference
