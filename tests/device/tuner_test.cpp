#include "braid/device/tuner.h"

#include "support/checks.h"

namespace braid::test {
namespace {

/// A stream whose clock moves only by what its candidates say that they take.
struct ScriptedStream final : Stream {
  struct Moment final : Event {
    explicit Moment(double time) : at(time) {}
    bool is_ready() const override { return true; }
    void synchronize() const override {}
    double seconds(const Event& /*last*/) const override { return at; }
    double at;
  };

  void launch(std::function<void()> work) override { work(); }
  void copy(Address /*from*/, Address /*to*/, int64_t /*bytes*/) override {}
  void fill_bytes(Address /*to*/, int64_t /*bytes*/, uint8_t /*value*/) override {}
  EventPtr record() override { return std::make_shared<Moment>(now); }
  void wait(EventPtr /*event*/) override {}

  /// The name that was launched last. A candidate's first two launches are far slower.
  std::string solve(Tuner& tuner, const std::string& problem, const std::vector<double>& seconds) {
    const std::vector<std::string> names{"a", "b", "c"};
    std::vector<int> uses(names.size());
    std::string last;
    launches = 0;
    tuner.launch(*this, {problem, names, [&](size_t index) {
                           now += seconds[index] + (++uses[index] <= 2 ? 100.0 * index : 0);
                           last = names[index];
                           ++launches;
                         }});
    return last;
  }

  double now = 0;
  int launches = 0;
};

TEST(Tuner, ChoosesTheFastestOnceAndOnlyWhileItIsTiming) {
  ScriptedStream stream;
  Tuner tuner("gpu");
  EXPECT_EQ(stream.solve(tuner, "p", {3, 2, 1}), "a");
  tuner.set_timing(true);
  EXPECT_EQ(stream.solve(tuner, "p", {3, 1, 2}), "b");
  EXPECT_EQ(stream.solve(tuner, "close", {1, 0.99, 2}), "a");
  EXPECT_EQ(stream.solve(tuner, "p", {1, 2, 3}), "b");
  EXPECT_EQ(stream.launches, 1);
  EXPECT_EQ(tuner.tuning(), (Tuning{{"gpu", {{"p", "b"}, {"close", "a"}}}}));
  EXPECT_THAT(tuner.take_timings().at(0).seconds, ElementsAre(3, 1, 2));
  tuner.force(5);
  EXPECT_EQ(stream.solve(tuner, "p", {1, 2, 3}), "c");
}

TEST(Tuner, UsesOnlyItsOwnMachinesChoicesAndNamesThatItKnows) {
  ScriptedStream stream;
  Tuner tuner("gpu");
  tuner.adopt({{"gpu", {{"p", "c"}, {"q", "gone"}}}, {"other", {{"r", "c"}}}});
  EXPECT_EQ(stream.solve(tuner, "q", {2, 1, 3}), "a");
  tuner.set_timing(true);
  for (const char* problem : {"p", "q", "r"}) stream.solve(tuner, problem, {2, 1, 3});
  EXPECT_EQ(tuner.tuning(),
            (Tuning{{"gpu", {{"p", "c"}, {"q", "b"}, {"r", "b"}}}, {"other", {{"r", "c"}}}}));
}

}  // namespace
}  // namespace braid::test
