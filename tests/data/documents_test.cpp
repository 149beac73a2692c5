// Documents, packing and blends.

#include <numeric>

#include "braid/data/blend.h"
#include "braid/data/packing.h"
#include "braid/data/token_files.h"
#include "support/checks.h"
#include "support/files.h"

namespace braid::test {
namespace {

/// Shards in Megatron's format, in which token i of the corpus is i + 1, so 0 is only padding.
class Documents : public testing::Test {
 protected:
  /// A document may have several sequences, as Megatron's sentences are.
  void add_shard(const std::vector<std::vector<int32_t>>& documents, const std::string& mask = "") {
    std::string tokens, lengths, offsets, firsts;
    const auto append = [](std::string& to, auto number) {
      to.append(reinterpret_cast<const char*>(&number), sizeof(number));
    };
    int64_t sequences = 0;
    for (const std::vector<int32_t>& document : documents) {
      append(firsts, sequences);
      const int32_t before = size_;
      for (const int32_t length : document) {
        append(lengths, length);
        append(offsets, static_cast<int64_t>(tokens.size()));
        for (int32_t i = 0; i < length; ++i) append(tokens, ++size_);
        ++sequences;
      }
      if (size_ > before) ends_.push_back(size_ - 1);
    }
    append(firsts, sequences);
    std::string index("MMIDIDX\0\0", 9);
    append(index, int64_t{1});
    append(index, uint8_t{4});
    append(index, sequences);
    append(index, std::ssize(documents) + 1);
    const std::string name = std::to_string(files_.size());
    dir_.write(name + ".idx", index + lengths + offsets + firsts);
    if (!mask.empty()) dir_.write(name + ".mask", mask);
    files_.push_back(data::open_token_file({dir_.write(name + ".bin", tokens)}, {}));
  }

  void add_drawn_shard(Draws& draws, int64_t count, int64_t shortest, int64_t longest) {
    std::vector<std::vector<int32_t>> documents{{1}};
    while (std::ssize(documents) < count) {
      const auto length = static_cast<int32_t>(draws.between(shortest, longest));
      const auto cut = static_cast<int32_t>(draws.between(0, length));
      documents.push_back({cut, length - cut});
    }
    add_shard(documents);
  }

  std::shared_ptr<data::Corpus> corpus() const { return join_files(files_, {INT32_MAX}); }

  data::Batch epoch(data::SequenceOptions options) const {
    const data::Dataset dataset(corpus(), {0, size_}, options);
    data::Batch batch;
    dataset.read({0, dataset.count()}, batch);
    return batch;
  }

  int32_t size_ = 0;
  std::vector<int64_t> ends_;

 private:
  TempDir dir_;
  std::vector<data::TokenFile> files_;
};

TEST_F(Documents, TheIndexGivesTheEndsInAnyPart) {
  Draws draws(1);
  for (int shard = 0; shard < 3; ++shard) add_drawn_shard(draws, 40, 0, 6);
  const auto tokens = corpus();
  for (int trial = 0; trial < 300; ++trial) {
    const int64_t begin = draws.between(0, size_);
    const Range part{begin, draws.between(begin, size_)};
    std::vector<int64_t> expected = ends_;
    std::erase_if(expected, [&](int64_t end) { return !part.contains(end); });
    ASSERT_EQ(tokens->document_ends(part), expected) << part.begin << " to " << part.end;
  }
}

TEST_F(Documents, AMaskRestartsPositionsAndDropsEachFirstToken) {
  add_shard({{3}, {1}, {5}}, std::string("\1\1\1\1\1\0\1\1\1", 9));
  const data::Batch joined = epoch({4});
  EXPECT_THAT(joined.positions, ElementsAre(0, 1, 2, 3, 0, 1, 2, 3));
  EXPECT_THAT(joined.loss_mask, ElementsAre(1, 1, 1, 1, 0, 1, 1, 1));
  const data::Batch masked = epoch({.seq_len = 4, .document_mask = true});
  EXPECT_EQ(masked.tokens, joined.tokens);
  EXPECT_THAT(masked.positions, ElementsAre(0, 1, 2, 0, 0, 1, 2, 3));
  EXPECT_THAT(masked.loss_mask, ElementsAre(1, 1, 0, 0, 0, 1, 1, 1));
}

TEST_F(Documents, APaddedTailCountsEveryTokenButTheFirst) {
  add_shard({{7}});
  const data::Batch batch = epoch({.seq_len = 4, .pads_tail = true});
  EXPECT_THAT(batch.targets, ElementsAre(2, 3, 4, 5, 6, 7, 0, 0));
  EXPECT_THAT(batch.loss_mask, ElementsAre(1, 1, 1, 1, 1, 1, 0, 0));
}

TEST_F(Documents, WholePackingCountsEachTargetOnceAndCutsOnlyWhatCannotFit) {
  constexpr int64_t kLength = 8;
  Draws draws(2);
  add_drawn_shard(draws, 900, 0, 12);
  add_drawn_shard(draws, 4, 2000, 5000);  // These span several of the packer's blocks.
  add_drawn_shard(draws, 300, 1, 30);
  std::vector<int32_t> starts(size_ + 1), lengths(size_ + 1), expected(size_ + 1, 1);
  expected[0] = 0;
  for (int64_t first = 1; const int64_t end : ends_) {
    expected[first] = 0;
    std::fill(starts.begin() + first, starts.begin() + end + 2, first);
    std::fill(lengths.begin() + first, lengths.begin() + end + 2, end + 2 - first);
    first = end + 2;
  }
  const data::Batch batch = epoch({kLength, data::Packing::Whole, /*document_mask=*/true, 5});
  std::vector<int32_t> counts(size_ + 1);
  for (size_t i = 0; i < batch.tokens.size(); ++i) {
    if (batch.loss_mask[i] == 0) continue;
    const int32_t token = batch.tokens[i];
    ++counts[batch.targets[i]];
    ASSERT_EQ(batch.targets[i], token + 1);
    ASSERT_EQ(batch.tokens[i - batch.positions[i]], token - batch.positions[i]);
    if (lengths[token] <= kLength + 1) {
      ASSERT_EQ(batch.positions[i], token - starts[token]);
    }
  }
  EXPECT_EQ(counts, expected);
}

TEST_F(Documents, SharesOfTheBlocksAddUpToThePackingsCount) {
  Draws draws(4);
  add_drawn_shard(draws, 900, 1, 12);
  add_drawn_shard(draws, 4, 2000, 5000);
  const data::DocumentPacker packer(corpus(), {0, size_}, 8);
  data::PackingCount sum;
  for (int share = 0; share < 5; ++share)
    sum.append(packer.count(split(packer.blocks(), 5, share)));
  EXPECT_EQ(sum.windows, packer.count({0, packer.blocks()}).windows);
  EXPECT_EQ(sum.documents, std::ssize(ends_));
  int64_t cut = 0;
  for (size_t i = 1; i < ends_.size(); ++i) cut += ends_[i] - ends_[i - 1] > 9 ? 1 : 0;
  EXPECT_EQ(sum.cut, cut);
}

TEST_F(Documents, WholePackingWastesLittleOnShortChats) {
  Draws draws(3);
  add_drawn_shard(draws, 3000, 30, 400);
  const data::Batch batch = epoch({1024, data::Packing::Whole});
  EXPECT_LT(std::count(batch.tokens.begin(), batch.tokens.end(), 0), batch.tokens.size() / 100);
}

TEST(BestFit, TakesTheFullestWindowThatHasRoom) {
  std::vector<data::Piece> pieces;
  for (int64_t at = 0; const int64_t size : {2, 6, 8, 4}) {
    pieces.push_back({{at, at + size}});
    at += size;
  }
  std::vector<std::vector<int64_t>> sizes;
  for (const data::Window& window : data::pack_by_best_fit(pieces, 10)) {
    sizes.emplace_back();
    for (const data::Piece& piece : window) sizes.back().push_back(piece.tokens.size());
  }
  EXPECT_THAT(sizes, ElementsAre(ElementsAre(2, 8), ElementsAre(6, 4)));
}

TEST(BlendOrder, EachSourceStaysWithinTwoSequencesOfItsShare) {
  for (int seed = 0; seed < 60; ++seed) {
    Draws draws(seed);
    std::vector<double> weights(draws.between(1, 40));
    for (size_t i = 0; i < weights.size(); ++i) {
      weights[i] = seed % 3 == 0 ? std::pow(1.6, i) : static_cast<double>(draws.between(0, 99));
    }
    weights[0] += 1;
    const double total = std::accumulate(weights.begin(), weights.end(), 0.0);
    const data::BlendOrder order(weights);
    const int64_t first = seed % 2 == 0 ? 0 : draws.between(0, int64_t{1} << 40);
    std::vector<int64_t> counts = order.counts(first);
    for (int64_t place = first; place < first + 500; ++place) {
      const data::BlendOrder::Draw draw = order.at(place);
      ASSERT_GT(weights[draw.source], 0);
      ASSERT_EQ(draw.place, counts[draw.source]++);
      for (size_t i = 0; i < weights.size(); ++i) {
        const double share = weights[i] / total * static_cast<double>(place + 1);
        ASSERT_NEAR(static_cast<double>(counts[i]), share, 1.7) << "seed " << seed;
      }
    }
    EXPECT_EQ(counts, order.counts(first + 500));
  }
}

}  // namespace
}  // namespace braid::test
