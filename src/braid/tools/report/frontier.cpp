#include "braid/tools/report/frontier.h"

#include <algorithm>
#include <boost/math/tools/polynomial.hpp>
#include <numeric>

namespace braid::report {
namespace {

constexpr size_t kAllSeeds = SIZE_MAX;

size_t seeds_of(const Budget& budget) { return budget.losses.front().size(); }

std::vector<double> log_losses(const Budget& budget, size_t without) {
  std::vector<double> means;
  for (const std::vector<double>& losses : budget.losses) {
    const bool skips = without < losses.size();
    const double sum =
        std::accumulate(losses.begin(), losses.end(), skips ? -losses[without] : 0.0);
    means.push_back(std::log(sum / static_cast<double>(losses.size() - (skips ? 1 : 0))));
  }
  return means;
}

/// log(loss) as a polynomial of log(size), by least squares. A valley is lopsided, which would bias
/// a parabola's vertex, so five sizes get a cubic.
class Valley {
 public:
  /// All seeds choose the sizes, so that leaving one out changes the fit smoothly.
  Valley(const Budget& budget, size_t without) {
    const std::vector<double> all = log_losses(budget, kAllSeeds), ys = log_losses(budget, without);
    const int64_t count = std::min<int64_t>(5, std::ssize(all));
    const int64_t first = std::clamp<int64_t>(std::ranges::min_element(all) - all.begin() - 2, 0,
                                              std::ssize(all) - count);
    least = std::log(budget.sizes[first]);
    most = std::log(budget.sizes[first + count - 1]);
    const auto sum = [&](const auto& term) {
      double total = 0;
      for (int64_t i = first; i < first + count; ++i)
        total += term(std::log(budget.sizes[i]) - least, ys[i]);
      return total;
    };
    const auto dot = [&](const Polynomial& a, const Polynomial& b) {
      return sum([&](double x, double) { return a(x) * b(x); });
    };
    std::vector<Polynomial> orthogonal;
    for (size_t degree = 0; degree <= (count == 5 ? 3 : 2); ++degree) {
      Polynomial next = Polynomial{1} << degree;
      for (const Polynomial& lower : orthogonal)
        next -= lower * (dot(next, lower) / dot(lower, lower));
      fit_ += next * (sum([&](double x, double y) { return next(x) * y; }) / dot(next, next));
      orthogonal.push_back(next);
    }
  }

  double at(double log_size) const { return fit_(log_size - least); }

  /// Where it is lowest, from `least` to `most`.
  double lowest() const {
    const auto coefficient = [&](size_t i) { return i < fit_.size() ? fit_[i] : 0; };
    const double b = coefficient(1), c = coefficient(2), d = coefficient(3);
    const double vertex = least - b / (c + std::sqrt(c * c - 3 * b * d));
    const double inner = vertex > least && vertex < most ? vertex : least;
    return std::ranges::min({inner, least, most}, {}, [&](double x) { return at(x); });
  }

  double least = 0, most = 0;

 private:
  using Polynomial = boost::math::tools::polynomial<double>;

  Polynomial fit_;
};

bool has_minimum(const Budget& budget) {
  if (budget.sizes.size() < 3) return false;
  const Valley valley(budget, kAllSeeds);
  return valley.lowest() > valley.least && valley.lowest() < valley.most;
}

/// The budgets must differ, and be two or more.
Frontier laws_of(const std::vector<Budget>& budgets, size_t without) {
  Points losses, sizes;
  for (const Budget& budget : budgets) {
    const Valley valley(budget, without);
    losses.push_back({budget.flops, std::exp(valley.at(valley.lowest()))});
    sizes.push_back({budget.flops, std::exp(valley.lowest())});
  }
  return {fit_power_law(losses).value_or(PowerLaw{}), fit_power_law(sizes).value_or(PowerLaw{})};
}

}  // namespace

std::optional<Minimum> find_minimum(const Budget& budget) {
  if (!has_minimum(budget)) return std::nullopt;
  const Valley valley(budget, kAllSeeds);
  Minimum minimum{
      budget.flops,
      jackknife(seeds_of(budget), [&](size_t seed) { return Valley(budget, seed).lowest(); }),
      std::exp(valley.at(valley.lowest()))};
  constexpr int kPieces = 24;
  for (int i = 0; i <= kPieces; ++i) {
    const double x = std::lerp(valley.least, valley.most, 1.0 * i / kPieces);
    minimum.fit.push_back({std::exp(x), std::exp(valley.at(x))});
  }
  return minimum;
}

std::optional<Frontier> fit_frontier(const std::vector<Budget>& budgets) {
  std::vector<Budget> usable;
  std::ranges::copy_if(budgets, std::back_inserter(usable), has_minimum);
  if (usable.size() < 2) return std::nullopt;
  const size_t seeds = seeds_of(usable.front());
  Frontier frontier = laws_of(usable, kAllSeeds);
  frontier.loss_exponent =
      jackknife(seeds, [&](size_t seed) { return laws_of(usable, seed).loss.exponent; });
  frontier.size_exponent =
      jackknife(seeds, [&](size_t seed) { return laws_of(usable, seed).size.exponent; });
  return frontier;
}

std::optional<Estimate> log_compute_ratio(const std::vector<Budget>& base,
                                          const std::vector<Budget>& other) {
  std::vector<Budget> ours, theirs;
  double log_flops = 0;
  for (const Budget& budget : other) {
    const auto same = std::ranges::find(base, budget.flops, &Budget::flops);
    if (same == base.end() || !has_minimum(budget) || !has_minimum(*same)) continue;
    ours.push_back(budget);
    theirs.push_back(*same);
    log_flops += std::log(budget.flops);
  }
  if (ours.size() < 2) return std::nullopt;
  log_flops /= static_cast<double>(ours.size());
  const auto slope = [&](size_t seed) {
    return (laws_of(ours, seed).loss.exponent + laws_of(theirs, seed).loss.exponent) / 2;
  };
  if (slope(kAllSeeds) >= 0) return std::nullopt;
  // The height between the two lines at the middle budget, over their slope, is their distance.
  return jackknife(seeds_of(ours.front()), [&](size_t seed) {
    const PowerLaw a = laws_of(ours, seed).loss, b = laws_of(theirs, seed).loss;
    return (std::log(a.scale / b.scale) + (a.exponent - b.exponent) * log_flops) / slope(seed);
  });
}

}  // namespace braid::report
