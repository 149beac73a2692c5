#include "braid/ops/primitives.h"

#include <numeric>

#include "braid/graph/autodiff.h"
#include "braid/model/activation.h"
#include "braid/ops/fused.h"
#include "braid/ops/linear.h"
#include "braid/ops/sums.h"
#include "braid/parallel/tensor_parallel.h"
#include "braid/passes/passes.h"
#include "support/checks.h"
#include "support/graphs.h"
#include "support/matrix.h"
#include "support/thread_ranks.h"

namespace braid::test {
namespace {

using namespace ops;
using Floats = std::vector<float>;
using In = const Tensors&;

Evaluation run(const Expression& expression, const Values& inputs, Passes passes = Passes::All) {
  Evaluation result;
  on_thread_ranks(1, [&](comm::Communicator& communicator) {
    result = evaluate(expression, inputs, passes, communicator);
  });
  return result;
}

TEST(Primitives, GiveWhatTheStandardLibraryDoesForAnyNumber) {
  const Floats numbers{-INFINITY, -200, -2.5, -1,  0,    1e-30,    0.3,
                       1,         2.5,  88,   200, 3e38, INFINITY, NAN};
  Floats a, b;
  for (const float first : numbers) {
    a.insert(a.end(), numbers.size(), first);
    b.insert(b.end(), numbers.begin(), numbers.end());
  }
  const Shape shape{{std::ssize(a)}};
  const Expression all{{shape, shape}, [](In in) {
                         const Tensor x = in[0], y = in[1];
                         return Tensors{x + y,
                                        x - y,
                                        x * y,
                                        -x,
                                        exp(x),
                                        log(x),
                                        sqrt(x),
                                        abs(x),
                                        sigmoid(x),
                                        minimum(x, y),
                                        maximum(x, y),
                                        less(x, y),
                                        greater_equal(x, y),
                                        not_equal(x, y),
                                        is_finite(x),
                                        select(x, y, 7),
                                        reciprocal(x)};
                       }};
  const auto expected = [](float x, float y) {
    const bool has_nan = std::isnan(x) || std::isnan(y);
    const auto truth = [](bool holds) { return holds ? 1.0F : 0.0F; };
    return Floats{x + y,
                  x - y,
                  x * y,
                  -x,
                  std::exp(x),
                  std::log(x),
                  std::sqrt(x),
                  std::abs(x),
                  1 / (1 + std::exp(-x)),
                  has_nan ? NAN : std::min(x, y),
                  has_nan ? NAN : std::max(x, y),
                  truth(x < y),
                  truth(x >= y),
                  truth(has_nan || x < y || x > y),  // GCC 15 at -O1 gets x != y wrong here.
                  truth(std::isfinite(x)),
                  x != 0 ? y : 7,
                  1 / x};
  };
  on_every_target([&] {
    const Values outputs = run(all, {a, b}).outputs;
    for (size_t i = 0; i < a.size(); ++i) {
      const Floats wanted = expected(a[i], b[i]);
      for (size_t op = 0; op < wanted.size(); ++op) {
        const float slack = std::isfinite(wanted[op]) ? 1e-6F * std::abs(wanted[op]) + 1e-37F : 0;
        EXPECT_THAT(outputs[op][i], testing::NanSensitiveFloatNear(wanted[op], slack))
            << "op " << op << " of " << a[i] << " and " << b[i];
      }
    }
  });
}

TEST(Primitives, GoAlongEachAxis) {
  Floats counting(12);
  std::iota(counting.begin(), counting.end(), 0);
  const Expression all{{{{2}, {3}, {2}}}, [](In in) {
                         const Tensor x = in[0], small = slice(sum(x, 2), 1, {1, 3});
                         return Tensors{sum(x, 0),
                                        sum(x, 1),
                                        max(x, 0),
                                        max(-x, 1),
                                        max(x, 2),
                                        small,
                                        slice(x, 0, {1, 2}),
                                        broadcast(small, 0, {2}),
                                        broadcast(small, 1, {2}),
                                        broadcast(small, 2, {2}),
                                        sum(reshape(x, {{3}, {4}}), 1),
                                        sum(sum(small, 1), 0),
                                        cast(cast(small + 256.5, DType::BF16), DType::F32)};
                       }};
  on_every_target([&] {
    EXPECT_EQ(run(all, {counting}).outputs, (Values{{6, 8, 10, 12, 14, 16},
                                                    {6, 9, 24, 27},
                                                    {6, 7, 8, 9, 10, 11},
                                                    {0, -1, -6, -7},
                                                    {1, 3, 5, 7, 9, 11},
                                                    {5, 9, 17, 21},
                                                    {6, 7, 8, 9, 10, 11},
                                                    {5, 9, 17, 21, 5, 9, 17, 21},
                                                    {5, 9, 5, 9, 17, 21, 17, 21},
                                                    {5, 5, 9, 9, 17, 17, 21, 21},
                                                    {6, 22, 38},
                                                    {52},
                                                    {262, 266, 274, 278}}));
  });
}

TEST(Primitives, RefuseWhatALayoutWouldMakeWrong) {
  graph::Graph graph;
  const Tensor x = graph.add(DType::F32, {{4, Axis::Token}, {6, Axis::Ffn}});
  EXPECT_THAT(error_of<Error>([&] { max(x, 1); }), HasSubstr("max: a layout may split axis 1"));
  EXPECT_THAT(error_of<Error>([&] { slice(x, 0, {0, 1}); }), HasSubstr("may split axis 0"));
  EXPECT_THAT(error_of<Error>([&] {
                reshape(x, {x.dim(0), {2}, {3}});
              }),
              HasSubstr("every layout"));
  EXPECT_THAT(error_of<Error>([&] { x + sum(x, 1); }), HasSubstr("add: an operand has shape [4]"));
  EXPECT_THAT(error_of<Error>([&] { x* cast(x, DType::BF16); }), HasSubstr("all be f32"));
  EXPECT_THAT(error_of<Error>([&] { constant(graph, {x.dim(1)}, Floats(6)); }),
              HasSubstr("may split"));
  const Tensor unsplit = broadcast(constant(graph, {{6}}, Floats(6)), 0, x.dim(0));
  EXPECT_THAT(error_of<Error>([&] { x* unsplit; }), HasSubstr("of one operand"));
  EXPECT_THAT(error_of<Error>([&] { sum(sum(x, 0), 0); }), HasSubstr("sum: a layout may split"));
}

TEST(Primitives, ABroadcastAlongASplitAxisGetsAllTokens) {
  graph::Graph graph;
  const Tensor x = graph.add(DType::F32, {{4, Axis::Token}, {6, Axis::Ffn}});
  const Tensor y = broadcast(sum(x, 1), 1, x.dim(1));
  parallel::apply_tensor_parallel(graph, {{.size = 2}});
  std::vector<std::string_view> names;
  names.reserve(graph.nodes.size());
  for (const graph::Node& node : graph.nodes) names.push_back(node.op->name());
  EXPECT_THAT(names, ElementsAre("sum", "reduce_scatter_v", "all_gather_v", "repeat"));
  EXPECT_THAT(sizes_of(y.shape()), ElementsAre(4, 3));
}

TEST(Fusion, FindsAMaximumAgainThatWasStoredRounded) {
  const Expression expression{{{{1}, {2}}}, [](In in) {
                                const Tensor x = cast(in[0], DType::BF16);
                                const Tensor peak = max(x * 1.003, 1);
                                ++x.graph().scope.sublayer;
                                return Tensors{cast(peak, DType::F32)};
                              }};
  EXPECT_THAT(run(expression, {{1, 3}}).gradients[0],
              ElementsAre(0, AllOf(Not(0), Not(testing::IsNan()))));
}

TEST(Fusion, ReplaysNothingFromMemoryThatASumHasTakenOver) {
  const Expression expression{{{{7, Axis::Token}, {3}}, {{3}, {3}}}, [](In in) {
                                const Tensor a = linear(in[0], in[1]);
                                const Tensor s = sigmoid(a);
                                const Tensor y = s * (a + linear(in[0], in[1]));
                                a.graph().scope = {2, 4};
                                return Tensors{linear(y, in[1])};
                              }};
  const Values inputs = draw_inputs(expression, 1);
  EXPECT_EQ(run(expression, inputs, Passes::ReplayingLayers).gradients,
            run(expression, inputs).gradients);
}

/// Every value is [rows, a, b], and stays of moderate size.
Tensors random_expression(In in, uint64_t seed, DType dtype) {
  Draws draws(seed);
  Tensors values{cast(in[0], dtype), cast(in[1], dtype)};
  const Shape shape = in[0].shape();
  const auto pick = [&] { return values[draws.between(0, std::ssize(values) - 1)]; };
  for (int64_t count = draws.between(1, 14); count > 0; --count) {
    const Tensor x = pick(), y = pick();
    const auto axis = static_cast<size_t>(draws.between(1, 2));
    const int64_t at = draws.between(0, shape[axis].size - 1);
    const auto spread = [&](Tensor part, size_t along) {
      return broadcast(part, along, shape[along]);
    };
    // Rounding can move a bf16 value across a kink, and so change a gradient at a stroke.
    switch (draws.between(0, dtype == DType::F32 ? 15 : 10)) {
      case 0: values.push_back(x + y); break;
      case 1: values.push_back(0.5 * x - y); break;
      case 2: values.push_back(sigmoid(x) * y); break;
      case 3: values.push_back(x / (1 + y * y)); break;
      case 4: values.push_back(log(1 + exp(-(x * x)))); break;
      case 5: values.push_back(reciprocal(sqrt(x * x + 1))); break;
      case 6: values.push_back(softmax(x, axis)); break;
      case 7: values.push_back(spread(sum(slice(x, axis, {at, at + 1}), axis), axis) - y); break;
      case 8: values.push_back(x * spread(cast(in[2], dtype), 0)); break;
      case 9:
        values.push_back(spread(sum(x, 0) / static_cast<double>(shape[0].size), 0) + y);
        break;
      case 10:
        values.push_back(reshape(sigmoid(reshape(x, {shape[0], {columns_of(shape)}})), shape));
        break;
      case 11: values.push_back(minimum(x, maximum(y, -0.2))); break;
      case 12: values.push_back(select(less(x, y), abs(x), y * is_finite(x))); break;
      case 13: values.push_back(spread(max(x, axis), axis)); break;
      case 14: values.push_back(cast(cast(x, DType::BF16), dtype)); break;
      default: x.graph().scope = {x.graph().scope.layer + 1, x.graph().scope.sublayer + 2};
    }
  }
  return {cast(values.back() + pick(), DType::F32), cast(-pick(), DType::F32)};
}

TEST(Fusion, KeepsTheValuesAndGradientsOfRandomExpressions) {
  size_t fused_nodes = 0, unfused_nodes = 0;
  on_every_target([&] {
    for (uint64_t seed = 0; seed < 150; ++seed) {
      SCOPED_TRACE(seed);
      Draws draws(~seed);
      const Dim rows{draws.between(1, 40), Axis::Token}, a{draws.between(1, 5)};
      const Dim b{draws.between(1, seed % 8 == 0 ? 700 : 20)};
      const DType dtype = seed % 3 == 0 ? DType::BF16 : DType::F32;
      Expression expression{{{rows, a, b}, {rows, a, b}, {a, b}},
                            [&](In in) { return random_expression(in, seed, dtype); },
                            rows.size};
      const Values inputs = draw_inputs(expression, seed);
      const Evaluation apart = run(expression, inputs, Passes::None);
      const Evaluation fused = run(expression, inputs);
      for (const auto part : {&Evaluation::outputs, &Evaluation::gradients}) {
        for (size_t i = 0; i < (fused.*part).size(); ++i)
          EXPECT_TRUE(is_close((fused.*part)[i], (apart.*part)[i], dtype == DType::F32 ? 0 : 0.04));
      }
      expression.threads = 3;
      EXPECT_EQ(run(expression, inputs, Passes::ReplayingLayers).gradients, fused.gradients);
      fused_nodes += fused.nodes, unfused_nodes += apart.nodes;
    }
  });
  EXPECT_LT(2 * fused_nodes, unfused_nodes);
}

TEST(Fusion, MakesAnActivationOneKernelEachWayThatStoresNothingElse) {
  graph::Graph graph;
  const Shape shape{{4, Axis::Token}, {6, Axis::Ffn}};
  const auto state = [&] {
    return graph.add({"state", DType::F32, shape, graph::Storage::Parameter});
  };
  const Tensor gate = state(), up = state();
  const Tensor y = model::activate(model::Activation::Swiglu, gate, up);
  graph.values[y.id()].storage = graph::Storage::OptimizerState;
  graph::differentiate(graph, {{y.id(), state()}}, {add, [&](Tensor, Tensor term) {
                                                      graph.values[term.id()].storage =
                                                          graph::Storage::OptimizerState;
                                                    }});
  passes::fuse_primitives(graph);
  ASSERT_EQ(graph.nodes.size(), 2);
  EXPECT_EQ(describe(graph::op_as<Fused>(graph.nodes[0])->program),
            "r0 = sigmoid in0\nout0 = multiply in0, r0, then multiply in1\n");
  for (const graph::Node& node : graph.nodes) {
    for (const graph::ValueId id : node.outputs)
      EXPECT_NE(graph.values[id].storage, graph::Storage::Arena);
  }
}

TEST(Fusion, ActivationsSurviveExtremesAndKeepNan) {
  for (const auto kind :
       {model::Activation::Swiglu, model::Activation::Geglu, model::Activation::Reglu}) {
    const Evaluation result =
        run({{{{4}}, {{4}}}, [&](In x) { return Tensors{model::activate(kind, x[0], x[1])}; }},
            {{-1e4F, -200, 500, NAN}, {1, 1, 2, 1}});
    const auto zero = testing::FloatNear(0, 1e-20F);
    EXPECT_THAT(result.outputs[0], ElementsAre(zero, zero, 1000, testing::IsNan()));
    EXPECT_THAT(result.gradients[0], ElementsAre(zero, zero, Not(testing::IsNan()), testing::_));
  }
}

}  // namespace
}  // namespace braid::test
