#include "braid/train/datasets.h"

#include <cmath>

#include "braid/base/random.h"
#include "braid/data/find_files.h"
#include "braid/train/values.h"

namespace braid::train {
namespace {

constexpr int64_t kSyntheticTrainWindows = 16384;
constexpr int64_t kSyntheticValidWindows = 64;

/// Runs `open`, and blames `key` for its failure.
template <class Open>
auto for_key(std::string_view key, const Open& open) {
  try {
    return open();
  } catch (const std::runtime_error& error) {
    throw InputError("{}: {}", key, error.what());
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
                          config.model.vocab);
}

}  // namespace

Datasets open_datasets(const Config& config) {
  const int64_t seq_len = config.data.seq_len;
  std::shared_ptr<data::Corpus> corpus;
  int64_t cut = 0;
  Datasets datasets = for_key("data.train", [&] {
    corpus = open_corpus(config, config.data.train, kSyntheticTrainWindows);
    cut = corpus->size() -
          std::llround(config.data.valid_fraction * static_cast<double>(corpus->size()));
    std::optional<uint64_t> shuffle_key;
    if (config.data.shuffle) shuffle_key = hash(config.train.seed, "shuffle");
    return Datasets{{corpus, {0, cut}, seq_len, shuffle_key}, {}, data::fingerprint(*corpus)};
  });
  if (config.data.valid_fraction > 0) {
    datasets.valid = for_key("data.valid_fraction", [&] {
      return data::Windows(corpus, {cut, corpus->size()}, seq_len, std::nullopt);
    });
  } else if (!config.data.valid.empty()) {
    datasets.valid = for_key("data.valid", [&] {
      const auto valid = open_corpus(config, config.data.valid, kSyntheticValidWindows);
      data::fingerprint(*valid);  // Finds a wrong format now, rather than at the first validation.
      return data::Windows(valid, {0, valid->size()}, seq_len, std::nullopt);
    });
  }
  return datasets;
}

}  // namespace braid::train
