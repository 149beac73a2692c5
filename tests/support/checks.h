#pragma once

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <cmath>
#include <string>
#include <vector>

#include "braid/base/error.h"
#include "braid/base/random.h"

namespace braid::test {

using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::Not;

/// The message of the `Kind` that `work` throws.
template <class Kind = InputError, class Work>
std::string error_of(const Work& work) {
  try {
    work();
  } catch (const Kind& error) {
    return error.what();
  }
  ADD_FAILURE() << "nothing was thrown";
  return "";
}

/// Each error counts against the largest expected magnitude in its row, or 1 if that is larger.
/// With a `width` of 0, the whole is one row.
template <class T, class U>
testing::AssertionResult is_close(const std::vector<T>& actual, const std::vector<U>& expected,
                                  double tolerance, size_t width = 0) {
  if (actual.size() != expected.size()) {
    return testing::AssertionFailure() << actual.size() << " values, not " << expected.size();
  }
  if (width == 0) width = actual.size();
  for (size_t first = 0; first < actual.size(); first += width) {
    double scale = 1;
    for (size_t i = first; i < first + width; ++i)
      scale = std::max<double>(scale, std::abs(expected[i]));
    for (size_t i = first; i < first + width; ++i) {
      if (std::abs(actual[i] - expected[i]) <= tolerance * scale) continue;
      return testing::AssertionFailure()
             << "element " << i << " is " << actual[i] << ", not " << expected[i];
    }
  }
  return testing::AssertionSuccess();
}

/// Seeded draws that are the same with every standard library.
class Draws {
 public:
  explicit Draws(uint64_t seed) : seed_(seed) {}

  /// From `low` to `high`, both included.
  int64_t between(int64_t low, int64_t high) {
    return low + static_cast<int64_t>(hash(seed_, count_++) % (high - low + 1));
  }

  std::vector<float> normals(int64_t count, float deviation = 1) {
    std::vector<float> values(count);
    for (float& value : values) value = deviation * normal(seed_, count_++);
    return values;
  }

 private:
  uint64_t seed_;
  int64_t count_ = 0;
};

}  // namespace braid::test
