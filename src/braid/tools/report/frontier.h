#pragma once

#include "braid/tools/report/statistics.h"

// The fits of an iso-FLOP study. Every interval is a jackknife's over the seeds.

namespace braid::report {

/// Models of several sizes, each trained for the same FLOPs.
struct Budget {
  double flops = 0;
  std::vector<double> sizes;                ///< Rising.
  std::vector<std::vector<double>> losses;  ///< By size and seed. All budgets have the same seeds.
};

/// The lowest point of a cubic through the logarithms of the five sizes around the lowest loss, or
/// with fewer sizes, of a parabola.
struct Minimum {
  double flops = 0;
  Estimate log_size;
  double loss = 0;
  Points fit;
};

/// There is none unless the budget has three sizes, and that point lies among them.
std::optional<Minimum> find_minimum(const Budget& budget);

/// Power laws of the FLOPs, through the minima.
struct Frontier {
  PowerLaw loss, size;
  Estimate loss_exponent, size_exponent;
};

/// There is none unless two budgets have a minimum.
std::optional<Frontier> fit_frontier(const std::vector<Budget>& budgets);

/// The logarithm of the factor by which `base` needs more FLOPs than `other` for the same loss.
/// Both must have a minimum at the same two budgets or more, over which the loss falls.
std::optional<Estimate> log_compute_ratio(const std::vector<Budget>& base,
                                          const std::vector<Budget>& other);

}  // namespace braid::report
