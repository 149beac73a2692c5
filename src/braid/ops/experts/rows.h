#pragma once

#include <vector>

#include "braid/ops/common.h"

// What the ops share that move tokens' rows by lists, which the host learns only at run time.

namespace braid::ops {

inline std::vector<int32_t> download(const kernels::Kernels& kernels, const kernels::View& counts) {
  std::vector<int32_t> on_host(counts.size());
  kernels.download(counts, on_host);
  return on_host;
}

/// Some `entries` of one of the lists that kernels::ListRouted makes.
inline kernels::View listed_rows(const kernels::View& lists, int64_t list, Range entries) {
  return kernels::View{lists.address, lists.dtype, lists.size(), 1}.slice(
      entries.shifted(list * lists.columns));
}

/// Adds rows into a result, in f32 even if the result is bf16.
class RowSum {
 public:
  RowSum(const kernels::View& like, kernels::WorkspaceAllocator& allocator)
      : wide_(
            allocator.matrix(DType::F32, like.dtype == DType::F32 ? 0 : like.rows, like.columns)) {}

  /// `add_rows` gets the view to which it must add.
  template <class AddRows>
  void run(const kernels::Kernels& kernels, const kernels::View& result, kernels::Write write,
           const AddRows& add_rows) const {
    const bool is_direct = result.dtype == DType::F32;
    const kernels::View sum = is_direct ? result : wide_.slice({0, result.rows});
    if (!is_direct || write == kernels::Write::Overwrite) kernels.fill(sum, 0);
    add_rows(sum);
    if (!is_direct) kernels.copy(sum, result, write);
  }

 private:
  kernels::View wide_;
};

}  // namespace braid::ops
