#pragma once

#include <functional>
#include <string>
#include <vector>

#include "braid/device/device.h"
#include "braid/kernels/table.h"

namespace braid::check {

/// One run of a case on one device: it makes the operands, which are the same on every device, and
/// notes the results to compare. Each operand is an allocation of its own.
class Trial {
 public:
  struct Result {
    std::string name;
    kernels::View view;
    double tolerance = 0;
  };

  Trial(Device& device, const kernels::Kernels& table, const kernels::Workspaces& formulas,
        int thread_count)
      : kernels(table), workspaces(formulas), threads(thread_count), device_(device) {}
  ~Trial();
  Trial(const Trial&) = delete;
  Trial& operator=(const Trial&) = delete;

  /// An operand with any content, so that it may be huge.
  kernels::View untouched(DType dtype, int64_t rows, int64_t columns);
  /// An operand with all bits set, which is a NaN in any width.
  kernels::View blank(DType dtype, int64_t rows, int64_t columns);
  Address workspace(int64_t bytes) { return blank(DType::U8, bytes, 1).address; }
  /// An operand in f32, bf16, f64, i32 or i64, whose allocation has `value(i)` as element i. The
  /// operand begins `shift` elements into the allocation, so that a case can misalign it.
  kernels::View given(DType dtype, int64_t rows, int64_t columns,
                      const std::function<double(int64_t)>& value, int64_t shift = 0);
  kernels::View normal(DType dtype, int64_t rows, int64_t columns, double deviation = 1,
                       double mean = 0, int64_t shift = 0);

  /// Once the case has ended, each element must be within `tolerance` of the CPU's, times the
  /// largest magnitude in its row, or times the whole result's root mean square if that is larger.
  /// An absent view is ignored.
  void expect(std::string name, const kernels::View& view, double tolerance);
  /// The tolerance for a result of a short computation: a few roundings in its dtype.
  void expect(std::string name, const kernels::View& view) {
    expect(std::move(name), view, view.dtype == DType::BF16 ? 1e-2 : 2e-5);
  }

  const std::vector<Result>& results() const { return results_; }
  /// A view's numbers, once the stream has finished.
  std::vector<double> read(const kernels::View& view) const;

  const kernels::Kernels& kernels;
  const kernels::Workspaces& workspaces;
  const int threads;

 private:
  Device& device_;
  std::vector<kernels::View> operands_;
  std::vector<Result> results_;
};

/// Some calls of kernels, which run within Stream::launch.
struct KernelCase {
  std::string kernel;   ///< Cases of one kernel share a line of the report.
  std::string variant;  ///< Such as "bf16, 70 tokens of 4 x 96".
  std::function<void(Trial&)> run;
  size_t candidate = 0;  ///< As for Tuner::force.

  /// The same calls with another of the tuner's candidates.
  KernelCase with_candidate(size_t index) const {
    return {kernel, variant + ", candidate " + std::to_string(index), run, index};
  }
};

/// What a case adds to its variant if its operands have this `shift`.
inline std::string describe_shift(int64_t shift) { return shift == 0 ? "" : ", unaligned"; }

using KernelCases = std::vector<KernelCase>;

/// Adds the case once for each of the first `count` candidates.
inline void add_candidates(KernelCases& cases, const KernelCase& one, size_t count) {
  cases.push_back(one);
  for (size_t index = 1; index < count; ++index) cases.push_back(one.with_candidate(index));
}
/// The most tilings that an attention kernel has.
constexpr size_t kAttentionCandidates = 3;

KernelCases mhc_cases();
KernelCases attention_cases();
KernelCases decoding_cases();
KernelCases routing_cases();
KernelCases loss_cases();
KernelCases fused_cases();
KernelCases layer_cases();   ///< The embedding, norms and RoPE.
KernelCases update_cases();  ///< Fills, copies, sums and the optimizers.
KernelCases matmul_cases();

/// These cases run at the start of a job.
KernelCase attention_case(DType dtype, int64_t head_dim, int64_t value_dim = 0, int64_t window = 0);
KernelCase decoding_case(int64_t head_dim, int64_t value_dim, int64_t window);
KernelCases router_cases(int64_t experts, int64_t top_k);
KernelCase logsumexp_case();
KernelCase muon_case(DType dtype);

}  // namespace braid::check
