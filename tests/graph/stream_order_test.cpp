#include "braid/graph/stream_order.h"

#include "support/checks.h"

namespace braid::test {
namespace {

using graph::Segment;
using testing::UnorderedElementsAre;

/// Each launch has a letter, and gives the letters that it waits for.
class StreamRules : public testing::Test {
 protected:
  std::set<char> launch(char name, size_t stream, const std::vector<size_t>& waits_for = {}) {
    std::vector<char> earlier;
    order_.launch(stream, waits_for, [&] { earlier = streams_.push(stream, name); });
    return {earlier.begin(), earlier.end()};
  }
  void next_task(Segment segment, int64_t slot, int64_t inbox = 0, int64_t outbox = 0) {
    order_.end_task();
    order_.begin_task(segment, {slot, inbox, outbox});
  }

 private:
  graph::DependencyStreams<char> streams_;
  graph::StreamOrder<graph::DependencyStreams<char>> order_{streams_};
};

TEST_F(StreamRules, ComputingPassesACollectiveUntilItNeedsItOrTheTaskEnds) {
  next_task(Segment::Forward, 0);
  launch('a', 0);
  EXPECT_THAT(launch('b', 1), UnorderedElementsAre('a'));
  EXPECT_THAT(launch('c', 2), UnorderedElementsAre('a'));
  EXPECT_THAT(launch('d', 0), UnorderedElementsAre('a'));
  EXPECT_THAT(launch('e', 0, {1}), UnorderedElementsAre('b', 'd'));
  next_task(Segment::Forward, 1);
  EXPECT_THAT(launch('f', 0), UnorderedElementsAre('b', 'c', 'e'));
}

TEST_F(StreamRules, ATransferHoldsUpOnlyItsOwnSlot) {
  next_task(Segment::Forward, 0);
  launch('a', 0);
  next_task(Segment::Send, 0);
  EXPECT_THAT(launch('s', 1), UnorderedElementsAre('a'));
  next_task(Segment::Forward, 1);
  EXPECT_THAT(launch('b', 0), UnorderedElementsAre('a'));
  next_task(Segment::ReceiveGradient, 0);
  EXPECT_THAT(launch('r', 2), UnorderedElementsAre('b', 's'));
  next_task(Segment::Backward, 0);
  EXPECT_THAT(launch('c', 0), UnorderedElementsAre('b', 'r'));
}

TEST_F(StreamRules, SpareBoxesLetTransfersPassTheOnlySlot) {
  next_task(Segment::SendGradient, 0, 0, 0);
  launch('s', 2);
  next_task(Segment::Receive, 0, 1);
  launch('r', 1);
  next_task(Segment::Forward, 0, 0);
  EXPECT_THAT(launch('a', 0), UnorderedElementsAre());
  next_task(Segment::Backward, 0, 0, 1);
  EXPECT_THAT(launch('b', 0), UnorderedElementsAre('a'));
  next_task(Segment::Forward, 0, 1);
  EXPECT_THAT(launch('c', 0), UnorderedElementsAre('b', 'r'));
  next_task(Segment::Backward, 0, 1, 0);
  EXPECT_THAT(launch('d', 0), UnorderedElementsAre('c', 's'));
}

}  // namespace
}  // namespace braid::test
