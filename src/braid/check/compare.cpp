#include "braid/check/compare.h"

#include <fmt/format.h>

#include <cmath>

namespace braid::check {
namespace {

bool is_same_number(double a, double b) { return a == b || (std::isnan(a) && std::isnan(b)); }

double finite_magnitude(double value) { return std::isfinite(value) ? std::abs(value) : 0; }

void compare_numbers(const CaseRunner::Numbers& actual, const std::vector<double>& wanted,
                     Comparison& comparison) {
  const kernels::View& view = actual.result.view;
  double squares = 0;
  for (const double value : wanted) squares += std::pow(finite_magnitude(value), 2);
  for (int64_t row = 0; row < view.rows; ++row) {
    const int64_t first = row * view.columns;
    double scale = std::sqrt(squares / static_cast<double>(view.size()));
    for (int64_t i = first; i < first + view.columns; ++i)
      scale = std::max(scale, finite_magnitude(wanted[i]));
    for (int64_t i = first; i < first + view.columns; ++i) {
      if (is_same_number(actual.values[i], wanted[i])) continue;
      const double share =
          std::abs(actual.values[i] - wanted[i]) / (actual.result.tolerance * scale);
      comparison.share_of_tolerance = std::max(comparison.share_of_tolerance, share);
      if (share <= 1 || !comparison.fault.empty()) continue;
      comparison.fault =
          fmt::format("{}[{}, {}] is {:.8g}, and {:.8g} on the CPU", actual.result.name, row,
                      i - first, actual.values[i], wanted[i]);
    }
  }
}

}  // namespace

std::vector<CaseRunner::Numbers> CaseRunner::run(const std::function<void(Trial&)>& work,
                                                 size_t candidate) {
  Trial trial(backend_.device(), backend_.kernels(), *target_.workspaces, target_.threads);
  backend_.tuner().force(candidate);
  stream_.run([&] { work(trial); });
  backend_.tuner().force(0);
  std::vector<Numbers> all;
  for (const Trial::Result& result : trial.results())
    all.push_back({result, trial.read(result.view)});
  return all;
}

Comparison compare(const std::vector<CaseRunner::Numbers>& actual,
                   const std::vector<CaseRunner::Numbers>& wanted) {
  Comparison comparison;
  for (size_t i = 0; i < wanted.size(); ++i)
    compare_numbers(actual.at(i), wanted[i].values, comparison);
  return comparison;
}

Comparison compare(const KernelCase& kernel_case, CaseRunner& device, CaseRunner& cpu,
                   bool repeats) {
  const std::vector<CaseRunner::Numbers> wanted = cpu.run(kernel_case.run);
  const std::vector<CaseRunner::Numbers> actual =
      device.run(kernel_case.run, kernel_case.candidate);
  Comparison comparison = compare(actual, wanted);
  if (!repeats || !comparison.fault.empty()) return comparison;
  const std::vector<CaseRunner::Numbers> again = device.run(kernel_case.run, kernel_case.candidate);
  for (size_t i = 0; i < actual.size(); ++i) {
    const std::vector<double>& first = actual[i].values;
    if (!std::equal(first.begin(), first.end(), again[i].values.begin(), is_same_number))
      comparison.fault = actual[i].result.name + " differs between two runs";
  }
  return comparison;
}

}  // namespace braid::check
