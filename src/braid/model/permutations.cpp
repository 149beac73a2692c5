#include "braid/model/permutations.h"

#include <numeric>

#include "braid/ops/linear.h"
#include "braid/ops/primitives.h"

namespace braid::model {

graph::Tensor mix_permutations(graph::Tensor logits, int64_t n) {
  // Column k is the kth matrix in lexicographic order, whose row i has its 1 at order[i].
  const int64_t count = permutation_count(n);
  std::vector<float> table(n * n * count);
  std::vector<int64_t> order(n);
  std::iota(order.begin(), order.end(), 0);
  for (int64_t k = 0; k < count; ++k, std::next_permutation(order.begin(), order.end())) {
    for (int64_t i = 0; i < n; ++i) table[(i * n + order[i]) * count + k] = 1;
  }
  const graph::Tensor matrices = ops::constant(logits.graph(), {{n * n}, {count}}, table);
  return ops::reshape(ops::linear(ops::softmax(logits, 1), matrices), {logits.dim(0), {n}, {n}});
}

}  // namespace braid::model
