#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <numbers>

namespace braid {

/// Auto is Llama 3's scaling, which a factor of 1 turns off.
enum class RopeType : uint8_t { Auto, Default, Llama3, Yarn };

/// RoPE's frequencies: how fast each pair of channels rotates.
struct Rope {
  double theta = 0;
  /// Llama 3's scaling: a pair that turns fewer than `low` times in `length` positions is slowed by
  /// `factor`, one that turns more than `high` times is not, and those between are blended.
  double factor = 1;
  int64_t length = 0;
  double low = 0;
  double high = 0;
  RopeType type = RopeType::Auto;
  /// YaRN has `beta_slow` and `beta_fast` for `low` and `high`, and blends by the pair's index.
  double beta_fast = 32;
  double beta_slow = 1;
  bool truncate = true;         ///< Whether YaRN's blend starts and ends at whole pairs.
  double attention_factor = 0;  ///< YaRN's `amplitude`. 0 stands for `mscale(1)`.

  /// A pair's frequency, in radians per position.
  double rate(int64_t pair, int64_t pairs) const {
    const double plain = std::pow(theta, -static_cast<double>(pair) / static_cast<double>(pairs));
    if (factor == 1) return plain;
    const double turns = static_cast<double>(length) * plain / (2 * std::numbers::pi);
    const double unscaled = type == RopeType::Yarn ? 1 - yarn_ramp(static_cast<double>(pair),
                                                                   static_cast<double>(pairs))
                                                   : (turns - low) / (high - low);
    return std::lerp(plain / factor, plain, std::clamp(unscaled, 0.0, 1.0));
  }

  /// The factor of every cosine and sine.
  double amplitude() const {
    if (type != RopeType::Yarn) return 1;
    return attention_factor > 0 ? attention_factor : mscale(1);
  }

  /// YaRN's correction of the attention's temperature.
  double mscale(double weight) const { return 1 + 0.1 * weight * std::log(factor); }

 private:
  double yarn_ramp(double pair, double pairs) const {
    const auto pair_with = [&](double turns) {
      return pairs * std::log(static_cast<double>(length) / (2 * std::numbers::pi * turns)) /
             std::log(theta);
    };
    const double fast = pair_with(beta_fast), slow = pair_with(beta_slow);
    const double first = std::max(truncate ? std::floor(fast) : fast, 0.0);
    const double last = std::min(truncate ? std::ceil(slow) : slow, 2 * pairs - 1);
    return (pair - first) / (last == first ? 0.001 : last - first);
  }
};

}  // namespace braid
