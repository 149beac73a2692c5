#include "braid/inference/generate.h"

#include <numeric>

#include "support/checks.h"
#include "support/files.h"

namespace braid::test {
namespace {

/// The definition: the running sum of the probabilities, from the likeliest token on.
int32_t sample_by_sorting(const std::vector<float>& logits, const inference::Sampling& sampling,
                          int64_t index) {
  std::vector<int32_t> order(logits.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, [&](int32_t a, int32_t b) { return logits[a] > logits[b]; });
  if (sampling.temperature == 0) return order[0];
  if (sampling.top_k > 0) order.resize(std::min(std::ssize(order), sampling.top_k));
  std::vector<double> sums(order.size());
  double total = 0;
  for (size_t i = 0; i < order.size(); ++i)
    sums[i] = total += std::exp((logits[order[i]] - logits[order[0]]) / sampling.temperature);
  const double uniform = static_cast<double>(hash(sampling.seed, index) >> 11U) * 0x1p-53;
  return order[std::ranges::lower_bound(sums, uniform * total) - sums.begin()];
}

TEST(Sampling, DrawsWhatSortingTheVocabularyWould) {
  Draws draws(1);
  for (int64_t index = 0; index < 100; ++index) {
    std::vector<float> logits = draws.normals(draws.between(1, 200), 2);
    for (float& logit : logits) logit = std::round(logit * 2) / 2;  // So that many are equal.
    for (const double temperature : {0.0, 1e-300, 0.8, 50.0}) {
      for (const int64_t top_k : {0, 1, 7, 1000}) {
        const inference::Sampling sampling{temperature, top_k, 3};
        ASSERT_EQ(inference::sample_token(logits, sampling, index),
                  sample_by_sorting(logits, sampling, index));
      }
    }
  }
}

TEST(Generate, StopsWhenItIsToldTo) {
  const inference::SavedModel saved(source_dir() / "tests/data/format-1/run", {});
  const auto sample = [&](int64_t count, size_t wanted) {
    std::vector<int32_t> tokens;
    inference::generate(saved, {1, 2}, count, {}, [&](int32_t token) {
      tokens.push_back(token);
      return tokens.size() < wanted;
    });
    return tokens;
  };
  const std::vector<int32_t> whole = sample(5, 100);
  EXPECT_EQ(whole.size(), 5);
  EXPECT_EQ(sample(INT32_MAX, 5), whole);
}

}  // namespace
}  // namespace braid::test
