#pragma once

#include <array>
#include <cmath>
#include <cstdint>
#include <functional>
#include <optional>
#include <vector>

namespace braid::report {

using Points = std::vector<std::array<double, 2>>;

constexpr int64_t kMostPoints = 150;

/// A curve of at most kMostPoints points, each the mean of consecutive values. NaNs are left out.
Points curve(const std::vector<double>& xs, const std::vector<double>& ys);

/// Likewise, with the greatest of the values.
Points peaks(const std::vector<double>& xs, const std::vector<double>& ys);

/// With fewer seeds, an interval rests on one difference or none, and no verdict is given.
constexpr size_t kEnoughSeeds = 3;

struct Estimate {
  double mean = 0;
  /// Half the width of Student's 95% interval. One sample gives no interval.
  std::optional<double> half_width;

  double low() const { return mean - half_width.value_or(NAN); }
  double high() const { return mean + half_width.value_or(NAN); }
};

Estimate estimate_mean(const std::vector<double>& samples);

/// Gives a statistic of all seeds but one, or of all if the argument is no seed's index.
using Statistic = std::function<double(size_t without)>;

/// The statistic, with the interval that follows from leaving out each of the seeds in turn.
Estimate jackknife(size_t seeds, const Statistic& statistic);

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
