#include "braid/graph/verify.h"

#include "braid/graph/autodiff.h"
#include "braid/ops/attention.h"
#include "braid/ops/linear.h"
#include "braid/ops/primitives.h"
#include "braid/ops/sums.h"
#include "braid/parallel/context_parallel.h"
#include "braid/parallel/pipeline_parallel.h"
#include "braid/parallel/tensor_parallel.h"
#include "support/checks.h"

namespace braid::test {
namespace {

class Verifier : public testing::Test {
 protected:
  static constexpr Dim kRows{8, Axis::Token};

  graph::Tensor parameter(Shape shape) {
    return graph_.add({"w", DType::F32, std::move(shape), graph::Storage::Parameter});
  }
  graph::Tensor embedded() {
    const graph::Tensor ids = graph_.add({"ids", DType::I32, {kRows}, graph::Storage::Input});
    return ops::embedding(ids, parameter({{6, Axis::Vocab}, {4}}), DType::F32);
  }
  graph::Tensor mask() {
    return graph_.add({"mask", DType::F32, {kRows, {4}}, graph::Storage::Input});
  }
  graph::Graph& graph() { return graph_; }
  std::string fault() const {
    return error_of<Error>([&] { verify(graph_, "the pass"); });
  }

 private:
  graph::Graph graph_;
};

TEST_F(Verifier, NamesAReadThatComesBeforeItsWrite) {
  ops::exp(embedded().named("x"));
  EXPECT_NO_THROW(verify(graph(), "building"));
  std::swap(graph().nodes[0], graph().nodes[1]);
  EXPECT_EQ(fault(), "after the pass, exp in sublayer 0 reads x, which no earlier node writes");
}

TEST_F(Verifier, RefusesAParameterOfThreeDimensions) {
  ops::exp(parameter({{2}, {3}, {4}}));
  EXPECT_THAT(fault(), HasSubstr("w of shape [2, 3, 4], which is neither"));
}

TEST_F(Verifier, RefusesAnInputOfWhichTensorRanksWouldAllReadTheSameRows) {
  const graph::Tensor whole = mask();
  ops::operator*(embedded().named("x"), whole);
  parallel::apply_tensor_parallel(graph(), {{.size = 2}});
  EXPECT_NO_THROW(verify(graph(), "apply_tensor_parallel"));
  graph().nodes.back().inputs[1] = whole.id();
  EXPECT_THAT(fault(), HasSubstr("has x and mask, whose rows are for different tokens"));
}

TEST_F(Verifier, RefusesAnInputThatContextRanksWouldNeverGather) {
  const graph::Tensor x = embedded();
  ops::attention(x, x, mask(), {.seq_len = 8, .head_dim = 2});
  parallel::apply_context_parallel(graph(), 8, {.size = 2});
  EXPECT_THAT(fault(), HasSubstr("reads gathered/mask, which no earlier node writes"));
}

TEST_F(Verifier, KeysWithTwoReadersAreGatheredOnce) {
  const graph::Tensor x = embedded();
  for (int reader = 0; reader < 2; ++reader) ops::attention(x, x, x, {.seq_len = 8, .head_dim = 2});
  parallel::apply_context_parallel(graph(), 8, {.size = 2});
  EXPECT_NO_THROW(verify(graph(), "apply_context_parallel"));
  EXPECT_EQ(std::count_if(graph().nodes.begin(), graph().nodes.end(),
                          [](const graph::Node& node) { return node.op->communicates(); }),
            1);
}

class StageBoundary : public Verifier, public testing::WithParamInterface<int> {};

// Three values cross: one with a gradient, one whose reader gives it none, and one of integers.
TEST_P(StageBoundary, BothEndsAgreeOnTheGradientsOfValuesThatHaveNone) {
  const graph::Tensor x = embedded();
  const graph::Tensor unused = ops::exp(x);
  const graph::Tensor ids = graph().add(DType::I32, {kRows});
  graph().add(std::make_shared<graph::Clear>(), {x}, {ids});
  graph().scope = {1, 1};
  const graph::Tensor looked_up =
      ops::embedding(ids, parameter({{6, Axis::Vocab}, {4}}), DType::F32);
  const graph::Tensor y = ops::add(looked_up, ops::add(x, ops::stop_gradient(unused)));

  const int stage = GetParam();
  graph::trace_gradients(graph());
  parallel::apply_pipeline_parallel(graph(), std::vector{0, 1}, {{.pipeline = 2}, 2}, stage);
  std::map<graph::ValueId, graph::Tensor> seeds;
  if (stage == 1) seeds[y.id()] = y.like().as_output();
  graph::differentiate(graph(), seeds, {ops::add, [](graph::Tensor, graph::Tensor) {}});
  EXPECT_NO_THROW(verify(graph(), "differentiating"));
  std::vector<size_t> transferred;
  for (const graph::Node& node : graph().nodes) {
    EXPECT_EQ(is_transfer(node.segment), node.op->communicates()) << node.op->name();
    if (node.op->communicates()) transferred.push_back(node.inputs.size() + node.outputs.size());
  }
  EXPECT_THAT(transferred, ElementsAre(3, 2));
}

INSTANTIATE_TEST_SUITE_P(Stages, StageBoundary, testing::Values(0, 1));

}  // namespace
}  // namespace braid::test
