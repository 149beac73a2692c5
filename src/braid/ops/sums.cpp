#include "braid/ops/sums.h"

#include "braid/kernels/elementwise.h"

namespace braid::ops {
namespace {

struct Clear final : Op {
  std::string_view name() const override { return "clear"; }
  void run(const Launch& launch) const override { kernels::fill(launch.out[0], 0); }
};

}  // namespace

void Accumulate::run(const Launch& launch) const {
  kernels::copy(launch.in[0], launch.out[0], kernels::Write::Accumulate);
}

void accumulate(Tensor sum, Tensor term) {
  expect_shape("accumulate", "the term", term, sizes_of(sum.shape()));
  apply(Accumulate{}, {term}, {sum});
}

void clear(Tensor sum) { apply(Clear{}, {}, {sum}); }

}  // namespace braid::ops
