#include "braid/model/activation.h"

#include <numbers>

#include "braid/ops/primitives.h"

namespace braid::model {

using namespace ops;

namespace {

/// x (1 + tanh z) / 2 is x sigmoid(2z), with z = sqrt(2 / pi) (x + 0.044715 x^3).
Tensor gelu(Tensor x) {
  constexpr double kSlope = 2 * std::numbers::sqrt2 * std::numbers::inv_sqrtpi;
  return x * sigmoid(x * (kSlope + kSlope * 0.044715 * (x * x)));
}

}  // namespace

Tensor activate(Activation activation, Tensor gate, Tensor up) {
  switch (activation) {
    case Activation::Swiglu: return gate * sigmoid(gate) * up;
    case Activation::Geglu: return gelu(gate) * up;
    case Activation::Reglu: return select(less_equal(gate, 0), 0, gate) * up;
  }
  throw Error("no such activation");
}

}  // namespace braid::model
