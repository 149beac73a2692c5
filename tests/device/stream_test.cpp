#include "braid/device/stream.h"

#include "support/checks.h"

namespace braid::test {
namespace {

TEST(Stream, AnEventOrdersTwoStreams) {
  Stream first;
  Stream second;
  std::promise<void> gate;
  std::vector<int> order;
  first.wait(gate.get_future().share());
  first.enqueue([&] { order.push_back(1); });
  second.enqueue([&] {
    order.push_back(0);
    gate.set_value();
  });
  second.wait(first.record());
  second.enqueue([&] { order.push_back(2); });
  second.synchronize();
  EXPECT_THAT(order, ElementsAre(0, 1, 2));
}

TEST(Stream, AFailureSkipsLaterWorkAndReachesEveryWaiter) {
  Stream first;
  Stream second;
  std::atomic<int> ran = 0;
  first.enqueue([] { throw Error("broken"); });
  first.enqueue([&] { ++ran; });
  second.wait(first.record());
  second.enqueue([&] { ++ran; });
  EXPECT_EQ(error_of<Error>([&] { second.synchronize(); }), "broken");
  EXPECT_EQ(error_of<Error>([&] { first.call([&] { ++ran; }); }), "broken");
  EXPECT_EQ(ran, 0);
}

TEST(Stream, AFailedCallLeavesTheStreamUsable) {
  Stream stream;
  EXPECT_EQ(error_of([&] { stream.call([] { throw InputError("mine"); }); }), "mine");
  bool ran = false;
  stream.call([&] { ran = true; });
  EXPECT_TRUE(ran);
}

}  // namespace
}  // namespace braid::test
