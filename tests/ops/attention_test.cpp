#include "braid/ops/attention.h"

#include <cmath>

#include "support/checks.h"

namespace braid::test {
namespace {

/// Two sequences of eight tokens, with six query heads and two key-value heads. Keys have four
/// channels, and values three.
class AttentionOp : public testing::Test {
 protected:
  graph::Tensor attend(const kernels::AttentionShape& shape) {
    const auto heads = [&](int64_t channels) {
      return graph_.add(DType::F32, {{16, Axis::Token}, {channels, Axis::KvHead, channels / 2}});
    };
    return ops::attention(heads(24), heads(8), heads(6), shape);
  }

  int64_t flops_with(int64_t window) {
    attend({.seq_len = 8, .head_dim = 4, .window = window, .value_dim = 3});
    const std::array in{kernels::View{{}, DType::F32, 16, 24}};
    return graph_.nodes.back().op->flops(in);
  }

 private:
  graph::Graph graph_;
};

TEST_F(AttentionOp, GivesHeadsAsWideAsTheValuesThatSplitByGroups) {
  const Dim results = attend({.seq_len = 8, .head_dim = 4, .value_dim = 3}).dim(1);
  EXPECT_EQ(results.size, 18);
  EXPECT_EQ(results.axis, Axis::KvHead);
  EXPECT_EQ(results.unit, 9);
}

TEST_F(AttentionOp, CountsTheFlopsOfTheKeysInItsWindow) {
  constexpr int kFlopsOfPair = 2 * 6 * (4 + 3);
  EXPECT_EQ(flops_with(3), 2 * (1 + 2 + 6 * 3) * kFlopsOfPair);
  EXPECT_EQ(flops_with(0), 2 * (8 * 9 / 2) * kFlopsOfPair);
  EXPECT_EQ(flops_with(100), flops_with(0));
}

TEST_F(AttentionOp, NamesWhatIsWrongWithAShape) {
  const auto error = [&](int64_t window, int64_t value_dim, float scale) {
    return error_of<Error>([&] { attend({8, 4, {}, window, value_dim, scale}); });
  };
  EXPECT_THAT(error(0, 0, 0), HasSubstr("v has shape [16, 6], not [16, 8]"));
  EXPECT_THAT(error(-1, 3, 0), HasSubstr("the window -1 is negative"));
  EXPECT_THAT(error(0, 3, -1), HasSubstr("the scale -1"));
  EXPECT_THAT(error(0, 3, NAN), HasSubstr("the scale nan"));
}

}  // namespace
}  // namespace braid::test
