#include "braid/tools/report/statistics.h"

#include <algorithm>
#include <boost/math/distributions/students_t.hpp>
#include <cmath>
#include <numeric>

#include "braid/base/range.h"

namespace braid::report {
namespace {

double mean_of(const std::vector<double>& samples) {
  return std::accumulate(samples.begin(), samples.end(), 0.0) / static_cast<double>(samples.size());
}

/// The sum of the products of two samples' deviations from their means.
double co_moment(const std::vector<double>& a, const std::vector<double>& b) {
  return std::inner_product(
      a.begin(), a.end(), b.begin(), 0.0, std::plus(),
      [ma = mean_of(a), mb = mean_of(b)](double x, double y) { return (x - ma) * (y - mb); });
}

Points thinned(const std::vector<double>& xs, const std::vector<double>& ys,
               double (*reduce)(const std::vector<double>&)) {
  std::vector<double> kept_xs, kept_ys;
  for (size_t i = 0; i < xs.size(); ++i) {
    if (std::isnan(ys[i])) continue;
    kept_xs.push_back(xs[i]);
    kept_ys.push_back(ys[i]);
  }
  Points points;
  for_blocks(
      {0, std::ssize(kept_xs)}, ceil_div(std::ssize(kept_xs), kMostPoints), [&](Range block) {
        points.push_back({kept_xs[block.end - 1],
                          reduce({kept_ys.begin() + block.begin, kept_ys.begin() + block.end})});
      });
  return points;
}

}  // namespace

Points curve(const std::vector<double>& xs, const std::vector<double>& ys) {
  return thinned(xs, ys, mean_of);
}

Points peaks(const std::vector<double>& xs, const std::vector<double>& ys) {
  return thinned(xs, ys, [](const std::vector<double>& some) { return std::ranges::max(some); });
}

Estimate estimate_mean(const std::vector<double>& samples) {
  if (samples.size() < 2) return {samples.at(0)};
  const auto n = static_cast<double>(samples.size());
  const double t = quantile(boost::math::students_t(n - 1), 0.975);
  return {mean_of(samples), t * std::sqrt(co_moment(samples, samples) / (n - 1) / n)};
}

Estimate jackknife(size_t seeds, const Statistic& statistic) {
  const double whole = statistic(seeds);
  if (seeds < 2) return {whole};
  std::vector<double> pseudovalues(seeds);
  for (size_t seed = 0; seed < seeds; ++seed)
    pseudovalues[seed] = static_cast<double>(seeds - 1) * (whole - statistic(seed));
  return {whole, estimate_mean(pseudovalues).half_width};
}

std::optional<PowerLaw> fit_power_law(const Points& points) {
  std::vector<double> xs, ys;
  for (const auto& [x, y] : points) {
    if (x <= 0 || y <= 0) return std::nullopt;
    xs.push_back(std::log(x));
    ys.push_back(std::log(y));
  }
  if (std::adjacent_find(xs.begin(), xs.end(), std::not_equal_to()) == xs.end())
    return std::nullopt;
  const double exponent = co_moment(xs, ys) / co_moment(xs, xs);
  const double spread = co_moment(ys, ys);
  return PowerLaw{std::exp(mean_of(ys) - exponent * mean_of(xs)), exponent,
                  spread > 0 ? exponent * co_moment(xs, ys) / spread : 1};
}

}  // namespace braid::report
