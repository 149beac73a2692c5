#include "braid/data/corpus.h"

#include "braid/base/random.h"

namespace braid::data {
namespace {

class Synthetic final : public Corpus {
 public:
  Synthetic(uint64_t key, int64_t size, TokenIds ids) : key_(key), size_(size), ids_(ids) {}

  int64_t size() const override { return size_; }

  void read(int64_t first, std::span<int32_t> tokens) override {
    for (int32_t& token : tokens) token = static_cast<int32_t>(hash(key_, first++) % ids_.vocab);
  }

  std::vector<int64_t> document_ends(Range part) override {
    std::vector<int64_t> ends;
    if (ids_.eos) find_token(*ids_.eos, part, ends);
    return ends;
  }

  std::vector<FilePart> locate(Range part) override { return {{"synthetic", part}}; }

 private:
  uint64_t key_;
  int64_t size_;
  TokenIds ids_;
};

}  // namespace

void Corpus::find_token(int64_t token, Range part, std::vector<int64_t>& positions) {
  constexpr int64_t kBlockTokens = 1 << 16;
  for_blocks(part, kBlockTokens, [&](Range block) {
    std::vector<int32_t> tokens(block.size());
    read(block.begin, tokens);
    for (int64_t i = 0; i < block.size(); ++i) {
      if (tokens[i] == token) positions.push_back(block.begin + i);
    }
  });
}

std::shared_ptr<Corpus> open_synthetic(uint64_t key, int64_t size, TokenIds ids) {
  return std::make_shared<Synthetic>(key, size, ids);
}

// Checkpoints store the result, so the sample may never change. It has so many pieces that it
// touches each of a few thousand equal shards.
uint64_t fingerprint(Corpus& corpus) {
  constexpr int64_t kPieces = 4096;
  constexpr int64_t kPieceTokens = 64;
  uint64_t sum = corpus.size();
  for (int64_t i = 0; i < kPieces; ++i) {
    const Range part = split(corpus.size(), kPieces, i);
    std::vector<int32_t> tokens(std::min(part.size(), kPieceTokens));
    corpus.read(part.begin, tokens);
    for (const int32_t token : tokens) sum = hash(sum, token);
    if (!corpus.has_loss_mask()) continue;
    for (const uint8_t counts : corpus.loss_mask({part.begin, part.begin + std::ssize(tokens)}))
      sum = hash(sum, counts);
  }
  return sum;
}

}  // namespace braid::data
