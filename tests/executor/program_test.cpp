#include "braid/executor/program.h"

#include "braid/ops/collectives.h"
#include "braid/ops/sums.h"
#include "support/checks.h"

namespace braid::test {
namespace {

using graph::Tensor;

TEST(Program, ComputingGoesOnBesideACollectiveAndLeavesItsMemoryAlone) {
  graph::Graph graph;
  const Tensor state = graph.add({"state", DType::F32, {{64}}, graph::Storage::Pool});
  const Tensor sent = ops::add(state, state);
  const Tensor received = sent.like();
  ops::all_reduce(sent, received);
  const Tensor meanwhile = ops::add(state, state);
  const Tensor joined = ops::add(received, meanwhile);

  const executor::Program program = executor::compile(graph, 1, 0);
  const auto& forward = program.segment(graph::Segment::Forward);
  const auto offset = [&](Tensor t) { return program.placements[t.id()].offset_bytes; };
  EXPECT_EQ(forward[2].waits_for, std::nullopt);
  EXPECT_EQ(forward[3].waits_for, 1);
  EXPECT_NE(offset(meanwhile), offset(sent));
  EXPECT_EQ(offset(joined), offset(sent));
}

TEST(Program, AWriteWaitsForACollectiveThatReadsTheSameBytes) {
  graph::Graph graph;
  const Tensor state = graph.add({"state", DType::F32, {{64}}, graph::Storage::Pool});
  const Tensor front = state.view(0, {{32}});
  ops::all_reduce(front, front.like());
  ops::clear(state.view(32, {{32}}));
  ops::clear(state.view(31, {{2}}));

  const executor::Program program = executor::compile(graph, 1, 0);
  EXPECT_EQ(program.segment(graph::Segment::Forward)[1].waits_for, std::nullopt);
  EXPECT_EQ(program.segment(graph::Segment::Forward)[2].waits_for, 0);
}

}  // namespace
}  // namespace braid::test
