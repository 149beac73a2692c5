#pragma once

#include "braid/backend/backend.h"
#include "braid/check/trial.h"

namespace braid::check {

/// Runs cases on one stream of a device.
class CaseRunner {
 public:
  CaseRunner(backend::Backend& backend, const kernels::Target& target, Stream& stream)
      : backend_(backend), target_(target), stream_(stream) {}

  struct Numbers {
    Trial::Result result;
    std::vector<double> values;
  };
  std::vector<Numbers> run(const std::function<void(Trial&)>& work, size_t candidate = 0);

 private:
  backend::Backend& backend_;
  kernels::Target target_;
  Stream& stream_;
};

struct Comparison {
  double share_of_tolerance = 0;  ///< The share that the worst element uses.
  std::string fault;              ///< What differs first, or nothing.
};

Comparison compare(const std::vector<CaseRunner::Numbers>& actual,
                   const std::vector<CaseRunner::Numbers>& wanted);

/// Compares the device's results with the CPU's, and if it `repeats`, with the bits of a second
/// run.
Comparison compare(const KernelCase& kernel_case, CaseRunner& device, CaseRunner& cpu,
                   bool repeats);

}  // namespace braid::check
