#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <vector>

namespace braid::report {

using Points = std::vector<std::array<double, 2>>;

constexpr int64_t kMostPoints = 150;

/// A curve of at most kMostPoints points, each the mean of consecutive values. NaNs are left out.
Points curve(const std::vector<double>& xs, const std::vector<double>& ys);

struct Estimate {
  double mean = 0;
  /// Half the width of Student's 95% interval. One sample gives no interval.
  std::optional<double> half_width;
};

Estimate estimate_mean(const std::vector<double>& samples);

/// y = scale * x^exponent.
struct PowerLaw {
  double scale = 0;
  double exponent = 0;
  double r_squared = 0;  ///< The R squared of the fit to the logarithms.
};

/// Fits by least squares on the logarithms of (x, y). There is no law unless all are positive and x
/// varies.
std::optional<PowerLaw> fit_power_law(const Points& points);

}  // namespace braid::report
