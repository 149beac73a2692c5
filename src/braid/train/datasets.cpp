#include "braid/train/datasets.h"

#include <cmath>

#include "braid/base/random.h"
#include "braid/data/find_files.h"
#include "braid/train/values.h"

namespace braid::train {
namespace {

constexpr int64_t kSyntheticTrainWindows = 16384;
constexpr int64_t kSyntheticValidWindows = 64;

/// Runs `open`, and blames `culprit` for its failure.
template <class Open>
auto blaming(std::string_view culprit, const Open& open) {
  try {
    return open();
  } catch (const std::runtime_error& error) {
    throw InputError("{}: {}", culprit, error.what());
  }
}

std::shared_ptr<data::Corpus> open_corpus(const Config& config,
                                          const std::vector<std::string>& sources,
                                          int64_t synthetic_windows) {
  if (sources.front() == kSynthetic) {
    return data::open_synthetic(synthetic_windows, synthetic_windows * config.data.seq_len + 1,
                                config.model.vocab);
  }
  return data::open_files(data::find_files(sources, config.run.dir), config.data.format,
                          config.model.vocab, config.data.seq_len + 1);
}

}  // namespace

Datasets open_datasets(const Config& config) {
  const int64_t seq_len = config.data.seq_len;
  const auto windows = [&](const char* key, const std::shared_ptr<data::Corpus>& of, Range part,
                           std::optional<uint64_t> shuffle_key) {
    return blaming(fmt::format("{} = {}", key, config.spellings.at(key)),
                   [&] { return data::Windows(of, part, seq_len, shuffle_key); });
  };
  const auto corpus = blaming(
      "data.train", [&] { return open_corpus(config, config.data.train, kSyntheticTrainWindows); });
  const int64_t cut = corpus->size() - std::llround(config.data.valid_fraction *
                                                    static_cast<double>(corpus->size()));
  std::optional<uint64_t> shuffle_key;
  if (config.data.shuffle) shuffle_key = hash(config.train.seed, "shuffle");
  Datasets datasets{windows("data.train", corpus, {0, cut}, shuffle_key),
                    {},
                    blaming("data.train", [&] { return data::fingerprint(*corpus); })};
  if (config.data.valid_fraction > 0) {
    datasets.valid = windows("data.valid_fraction", corpus, {cut, corpus->size()}, std::nullopt);
  } else if (!config.data.valid.empty()) {
    const auto valid = blaming("data.valid", [&] {
      auto opened = open_corpus(config, config.data.valid, kSyntheticValidWindows);
      data::fingerprint(*opened);  // Finds a wrong format now, rather than at the first validation.
      return opened;
    });
    datasets.valid = windows("data.valid", valid, {0, valid->size()}, std::nullopt);
  }
  return datasets;
}

}  // namespace braid::train
