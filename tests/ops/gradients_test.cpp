#include <bit>
#include <numeric>

#include "braid/device/pointer.h"
#include "braid/ops/attention.h"
#include "braid/ops/collectives.h"
#include "braid/ops/experts/experts.h"
#include "braid/ops/linear.h"
#include "braid/ops/loss.h"
#include "braid/ops/mhc.h"
#include "braid/ops/primitives.h"
#include "braid/ops/rms_norm.h"
#include "braid/ops/sums.h"
#include "support/checks.h"
#include "support/graphs.h"
#include "support/thread_ranks.h"

namespace braid::test {
namespace {

using graph::Tensor;
using graph::Tensors;
using In = const Tensors&;

constexpr Dim kT{7, Axis::Token};

/// Compares each input's gradient with central differences of the loss, summed over the ranks,
/// along random directions.
void check_gradients(const Expression& expression, comm::Communicator& communicator,
                     Passes passes) {
  constexpr double kStep = 4e-3;
  const Values inputs = draw_inputs(expression, 10 + communicator.rank());
  const Values gradients = evaluate(expression, inputs, passes, communicator).gradients;
  for (size_t trial = 0; trial < 3 * inputs.size(); ++trial) {
    const size_t which = trial / 3;
    const std::vector<float> direction =
        Draws(hash(trial, communicator.rank())).normals(std::ssize(inputs[which]));
    const auto loss_at = [&](double step) {
      Values moved = inputs;
      for (size_t i = 0; i < direction.size(); ++i)
        moved[which][i] += static_cast<float>(step * direction[i]);
      return evaluate(expression, moved, passes, communicator).loss;
    };
    const std::vector<float>& gradient = gradients[which];
    const auto slope = [&](double step) {
      const double ahead = loss_at(step);
      return (ahead - loss_at(-step)) / (2 * step);
    };
    const double near = slope(kStep);  // Richardson's extrapolation removes its leading error.
    std::array sums{std::inner_product(gradient.begin(), gradient.end(), direction.begin(), 0.0),
                    (4 * near - slope(2 * kStep)) / 3,
                    std::inner_product(gradient.begin(), gradient.end(), gradient.begin(), 0.0)};
    communicator.all_reduce(address_of(sums.data()), address_of(sums.data()), 3, DType::F64);
    const double norm = std::sqrt(sums[2]);
    EXPECT_GT(norm, 0.05) << "input " << which;
    EXPECT_NEAR(sums[0], sums[1], 3e-3 * norm + 5e-4) << "input " << which;
  }
}

void check_gradients(const Expression& expression) {
  on_thread_ranks(1, [&](comm::Communicator& communicator) {
    check_gradients(expression, communicator, Passes::None);
    check_gradients(expression, communicator, Passes::All);
  });
}

Tensor gated(Tensor gate, Tensor up) { return ops::operator*(ops::sigmoid(gate), up); }

TEST(Gradient, Add) {
  check_gradients(
      {{{kT, {5}}, {kT, {5}}}, [](In x) { return Tensors{ops::add(ops::add(x[0], x[1]), x[0])}; }});
}

TEST(Gradient, Linear) {
  check_gradients(
      {{{kT, {5}}, {{19}, {5}}}, [](In x) { return Tensors{ops::linear(x[0], x[1])}; }});
}

TEST(Gradient, Embedding) {
  check_gradients(
      {{{{5}, {19}}}, [](In x) { return Tensors{ops::embedding(x[1], x[0], DType::F32)}; }});
}

TEST(Gradient, RmsNorm) {
  check_gradients(
      {{{kT, {19}}, {{19}}}, [](In x) { return Tensors{ops::rms_norm(x[0], x[1], 1e-2F)}; }});
}

// The last operand keeps clear of the kinks, where differences mean nothing.
TEST(Gradient, ElementwisePrimitives) {
  using namespace ops;
  using Function = Tensor (*)(Tensor, Tensor, Tensor);
  for (const Function function : std::initializer_list<Function>{
           [](Tensor a, Tensor b, Tensor) { return (a - 2 * b) * sigmoid(a) - (1 - b); },
           [](Tensor a, Tensor b, Tensor) { return -a / exp(b) + reciprocal(2 + a * a); },
           [](Tensor a, Tensor b, Tensor) { return log(1 + a * a) * sqrt(1 + b * b); },
           [](Tensor a, Tensor b, Tensor far) {
             return abs(a + far) * minimum(b, a + far) + maximum(a + far, b);
           },
           [](Tensor a, Tensor b, Tensor far) {
             return select(greater(far, 0), a * b, b) + maximum(a + far, 0);
           }}) {
    check_gradients({{{kT, {2}}, {kT, {2}}}, [&](In x) {
                       const Tensor far = broadcast(constant(x[0].graph(), {{2}}, {-5, 5}), 0, kT);
                       return Tensors{function(x[0], x[1], far)};
                     }});
  }
}

TEST(Gradient, PrimitivesAlongAnAxis) {
  using namespace ops;
  const Shape shape{{2}, {3}, {2}};
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    check_gradients({{shape}, [&](In x) {
                       const Tensor apart =
                           constant(x[0].graph(), shape, {0, 4, 12, 8, 6, 2, 4, 0, 8, 12, 1, 6});
                       return Tensors{sum(x[0], axis),           max(x[0] + apart, axis),
                                      slice(x[0], axis, {1, 2}), broadcast(x[0], axis, {3}),
                                      softmax(x[0], axis),       reshape(x[0], {{2}, {6}}),
                                      reshape(x[0], {{4}, {3}})};
                     }});
  }
}

TEST(Gradient, ApplyRope) {
  check_gradients(
      {{{kT, {12}}}, [](In x) {
         return Tensors{ops::apply_rope(x[0], ops::rope_table(x[0].graph(), {7, 6}, {10}))};
       }});
}

TEST(Gradient, ApplyRopeAtGivenPositions) {
  check_gradients(
      {{{kT, {12}}}, [](In x) {
         return Tensors{ops::apply_rope(x[0], ops::rope_table(x[0].graph(), {5, 6}, {10}), x[1])};
       }});
}

TEST(Gradient, AttentionWithinDocuments) {
  check_gradients(
      {{{kT, {24}}, {kT, {12}}, {kT, {12}}}, [](In x) {
         const auto write = [](const graph::Launch& launch) {
           // The kernel copies words, whatever they mean.
           const auto words = std::bit_cast<std::array<float, 7>>(std::array{0, 1, 2, 0, 0, 1, 2});
           launch.kernels.fill_values({launch.out[0].address, DType::F32, 7, 1}, words);
         };
         const Tensor positions =
             ops::apply(ops::LambdaOp("positions", write), {}, {x[3].like()})[0];
         return Tensors{ops::attention(x[0], x[1], x[2], {7, 6}, positions)};
       }});
}

TEST(Gradient, Attention) {
  check_gradients({{{kT, {24}}, {kT, {12}}, {kT, {12}}}, [](In x) {
                     return Tensors{ops::attention(x[0], x[1], x[2], {7, 6})};
                   }});
}

TEST(Gradient, AttentionWithAWindowNarrowValuesAndAScale) {
  check_gradients(
      {{{kT, {24}}, {kT, {12}}, {kT, {10}}}, [](In x) {
         return Tensors{ops::attention(
             x[0], x[1], x[2],
             {.seq_len = 7, .head_dim = 6, .window = 3, .value_dim = 5, .scale = 0.3F})};
       }});
}

TEST(Gradient, RoutedExperts) {
  const Shape in{{3}, {5}}, out{{5}, {3}};
  check_gradients({{{kT, {5}}, {kT, {2}}, in, in, out, in, in, out}, [](In x) {
                     // No weight comes near 0, where it would change the routing.
                     return Tensors{ops::routed_experts(x[0], ops::sigmoid(x[1]),
                                                        {{x[2], x[3], x[4]}, {x[5], x[6], x[7]}}, 2,
                                                        gated)};
                   }});
}

TEST(Gradient, CrossEntropy) {
  check_gradients({{{kT, {6}}, {{5}, {6}}}, [](In x) {
                     return Tensors{ops::cross_entropy(ops::logit_statistics(x[0], x[1], x[2]))};
                   }});
}

class MhcGradient : public testing::TestWithParam<int> {
 protected:
  const Dim n{GetParam()};
  const Dim d{5};
  const Dim maps{n.size * (n.size + 2)};
  const Shape streams{kT, n, d};
  const Shape phi{maps, {n.size * d.size}};
  const ops::MhcOptions options{.streams = GetParam(), .sinkhorn_iters = 3};
};

TEST_P(MhcGradient, Pre) {
  check_gradients({{streams, phi, {{3}}, {maps}}, [&](In x) {
                     const ops::MhcOutputs out = ops::mhc_pre(x[0], {x[1], x[2], x[3]}, options);
                     return Tensors{out.block_in, out.post, out.res};
                   }});
}

TEST_P(MhcGradient, Post) {
  check_gradients({{streams, {kT, n, n}, {kT, d}, {kT, n}},
                   [&](In x) { return Tensors{ops::mhc_post(x[0], x[1], x[2], x[3], options)}; }});
}

TEST_P(MhcGradient, Shifted) {
  check_gradients(
      {{streams, {kT, d}, {kT, n}, {kT, n}, {kT, n, n}, phi, {{3}}, {maps}, {d}}, [&](In x) {
         const ops::MhcOutputs out =
             ops::mhc_shifted(x[0], x[1], {.pre = x[2], .post = x[3], .res = x[4]},
                              {x[5], x[6], x[7]}, x[8], options);
         return Tensors{out.y, out.pre, out.post, out.res, out.block_in};
       }});
}

TEST_P(MhcGradient, AnInputThatNoUsedOutputNeedsGetsZero) {
  const Expression expression{
      {streams, {kT, d}, {kT, n}, {kT, n}, {kT, n, n}, {d}}, [&](In x) {
        const Tensor y = ops::mhc_shifted(x[0], x[1], {.pre = x[2], .post = x[3], .res = x[4]}, {},
                                          x[5], options)
                             .y;
        return Tensors{gated(y, y)};
      }};
  on_thread_ranks(1, [&](comm::Communicator& communicator) {
    const Values gradients =
        evaluate(expression, draw_inputs(expression, 1), Passes::All, communicator).gradients;
    EXPECT_THAT(gradients[2], testing::Each(0));
    EXPECT_THAT(gradients[5], testing::Each(0));
  });
}

TEST_P(MhcGradient, SpreadAndMappings) {
  check_gradients({{{kT, d}, phi, {{3}}, {maps}}, [&](In x) {
                     const Tensor y = ops::mhc_spread(x[0], options);
                     const ops::MhcOutputs out = ops::mhc_mappings(y, {x[1], x[2], x[3]}, options);
                     return Tensors{y, out.pre, out.post, out.res};
                   }});
}

TEST_P(MhcGradient, PostThenHeadThenNorm) {
  check_gradients(
      {{streams, {kT, n, n}, {kT, d}, {kT, n}, {n, phi[1]}, {{1}}, {n}, {d}}, [&](In x) {
         const Tensor y = ops::mhc_post(x[0], x[1], x[2], x[3], options);
         const Tensor block_in = ops::mhc_pre(y, {x[4], x[5], x[6]}, options).block_in;
         return Tensors{ops::rms_norm(block_in, x[7], options.norm_eps)};
       }});
}

INSTANTIATE_TEST_SUITE_P(Streams, MhcGradient, testing::Range(2, 9),
                         testing::PrintToStringParamName());

TEST(Gradient, Collectives) {
  on_thread_ranks(3, [](comm::Communicator& communicator) {
    const std::vector<Range> parts{{0, 9}, {9, 9}, {9, 13}};
    const ops::ProcessGroup all{0, communicator.rank(), 3};
    const ops::RowSplit cut = [&](int64_t) { return std::vector(parts); };
    const Shape own{{parts[communicator.rank()].size()}};
    const Expression expression{{own, {{13}}, {{13}}}, [&](In x) {
                                  const Tensor gathered = x[1].like();
                                  const Tensor summed = x[1].like();
                                  const Tensor scattered = x[0].like();
                                  ops::all_gather_v(x[0], gathered, all, cut);
                                  ops::all_reduce(gated(gathered, x[1]), summed, all);
                                  ops::reduce_scatter_v(gated(summed, x[2]), scattered, all, cut);
                                  return Tensors{scattered};
                                }};
    check_gradients(expression, communicator, Passes::All);
  });
}

TEST(Ops, AWrongShapeNamesTheOp) {
  graph::Graph graph;
  const Tensor x = graph.add(DType::F32, {kT, {5}});
  EXPECT_EQ(error_of<Error>([&] {
              ops::linear(x, graph.add(DType::F32, {{3}, {4}}));
            }),
            "linear: the weight has shape [3, 4], not [3, 5]");
}

}  // namespace
}  // namespace braid::test
