#include "braid/ops/swiglu.h"

#include "braid/kernels/elementwise.h"

namespace braid::ops {
namespace {

struct SwigluBackward final : Op {
  std::string_view name() const override { return "swiglu_backward"; }
  std::vector<InPlace> in_place() const override { return {{0, 0}, {1, 2}}; }
  void run(const Launch& launch) const override {
    kernels::swiglu_backward(launch.in[0], launch.in[1], launch.in[2], launch.out[0],
                             launch.out[1]);
  }
};

struct Swiglu final : Op {
  std::string_view name() const override { return "swiglu"; }
  void run(const Launch& launch) const override {
    kernels::swiglu_forward(launch.in[0], launch.in[1], launch.out[0]);
  }
  Tensors gradient(const Derivation& node) const override {
    return apply(SwigluBackward{}, {node.in[0], node.in[1], node.d_out[0]},
                 {node.in[0].like(), node.in[1].like()});
  }
};

}  // namespace

Tensor swiglu(Tensor gate, Tensor up) {
  expect_shape("swiglu", "up", up, sizes_of(gate.shape()));
  return apply(Swiglu{}, {gate, up}, {gate.like()})[0];
}

}  // namespace braid::ops
