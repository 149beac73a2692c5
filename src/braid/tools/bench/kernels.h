#pragma once

#include <algorithm>
#include <functional>
#include <string>

#include "braid/tools/bench/mhc_problem.h"

namespace braid::bench {

struct KernelTiming {
  std::string op;
  OperatorWork work;
  double seconds = 0;
  double copy_bytes_per_s = 0;  ///< Bytes read plus written, by the fastest copy of that size.
  double peak_flops_per_s = 0;

  double memory_seconds() const { return static_cast<double>(work.bytes) / copy_bytes_per_s; }
  double arithmetic_seconds() const { return work.flops / peak_flops_per_s; }
  double floor_seconds() const { return std::max(memory_seconds(), arithmetic_seconds()); }
};

using MhcOperators = std::vector<std::pair<std::string, MhcOperator>>;

/// Times each of the operators, as a job would tune it, for at least `least_seconds`, in turn with
/// the copy and the arithmetic that give its roofline floor, and checks its answers before it
/// reports.
void bench_kernels(const MhcOperators& operators, const MhcShape& shape, backend::Backend& backend,
                   const kernels::Target& target, double least_seconds,
                   const std::function<void(const KernelTiming&)>& report);

}  // namespace braid::bench
