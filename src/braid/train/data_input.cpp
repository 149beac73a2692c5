#include "braid/train/data_input.h"

#include "braid/base/random.h"
#include "braid/config/values.h"

namespace braid::train {

DataInput::DataInput(const Config& config, const Config::Source& source, const std::string& field,
                     data::Take take, const DataFacts* facts)
    : config_(&config), facts_(facts), source_name_(source.name), key_(source.key(field)) {
  constexpr int64_t kSyntheticTrain = 16384;
  constexpr int64_t kSyntheticValid = 64;
  const std::vector<std::string>& entries = field == "train" ? source.train : source.valid;
  synthetic_sequences_ = field == "train" ? kSyntheticTrain : kSyntheticValid;
  is_given_ = !entries.empty();
  if (!is_given_ || entries.front() == config::kSynthetic) return;
  FileSet::operator=(blaming(
      key_, [&] { return open_file_set(entries, config.run.dir, config.data.format, take); }));
}

std::optional<data::Content> DataInput::content() const {
  if (files.empty()) return std::nullopt;
  return blaming(key_, [&] { return content_of(files.front()); });
}

std::optional<double> DataInput::tokens_per_byte() const {
  if (is_text()) return 1;
  double tokens = 0;
  double bytes = 0;
  for (const data::TokenFile& file : files) {
    if (!file.tokenized || file.has_loss_mask) return std::nullopt;
    tokens += static_cast<double>(file.layout.count);
    bytes += static_cast<double>(file.shard().text_bytes);
  }
  return bytes > 0 ? std::optional(tokens / bytes) : std::nullopt;
}

void DataInput::check_documents() const {
  const Config::Data& data = config_->data;
  if (!data.uses_documents() || data.eos) return;
  const auto unindexed = std::ranges::find_if(
      files, [](const data::TokenFile& file) { return !file.has_index && !file.layout.is_text; });
  if (!files.empty() && unindexed == files.end()) return;
  throw InputError(
      "{} has no index of its documents, which {} needs; set data.eos to the token that ends one",
      files.empty() ? "synthetic data" : unindexed->path,
      data.document_mask ? "data.document_mask" : "data.packing = whole");
}

uint64_t DataInput::join() try {
  constexpr size_t kMostOpenFiles = 128;
  check_documents();
  const int64_t seq_len = config_->data.seq_len;
  const data::TokenIds ids{config_->model.vocab, config_->data.eos};
  const uint64_t seed = synthetic_sequences_;
  corpus_ =
      files.empty()
          ? data::open_synthetic(source_name_.empty() ? seed : hash(seed, source_name_),
                                 synthetic_sequences_ * seq_len + 1, ids)
          : join_files(files, ids, config_->data.packing == data::Packing::Whole ? 1 : seq_len + 1,
                       std::max<size_t>(kMostOpenFiles / config_->data.sources().size(), 3));
  const std::string known_by = facts_ == nullptr ? "" : files_key();
  const bool is_known = facts_ != nullptr && facts_->fingerprints.contains(known_by);
  return fingerprint_ = is_known ? facts_->fingerprints.at(known_by) : data::fingerprint(*corpus_);
} catch (const std::runtime_error& error) {
  // A known fault is the cause of what follows from it.
  throw InputError("{}: {}", key_, faults.empty() ? error.what() : faults[0]);
}

std::string DataInput::files_key() const {
  uint64_t key = hash(config_->data.seq_len, key_);
  for (const data::TokenFile& file : files) {
    const auto written_at = std::filesystem::last_write_time(file.path).time_since_epoch();
    key = hash(hash(hash(key, file.path), file.layout.count), written_at.count());
  }
  return fmt::format("{:016x}", key);
}

std::string DataInput::packing_key(Range part) const {
  uint64_t key = fingerprint_;
  for (const int64_t number :
       {part.begin, part.end, config_->data.seq_len, config_->data.eos.value_or(-1)})
    key = hash(key, number);
  for (const data::TokenFile& file : files) key = hash(key, file.layout.count);
  return fmt::format("{:016x}", key);
}

data::Dataset DataInput::dataset(const std::string& blamed_key, Range part,
                                 std::optional<uint64_t> shuffle_key, bool pads_tail) const {
  const Config::Data& data = config_->data;
  const bool is_known = facts_ != nullptr && facts_->packing.contains(packing_key(part));
  return blaming(fmt::format("{} = {}", blamed_key, config_->spelling(blamed_key)), [&] {
    return data::Dataset(corpus_, part,
                         {data.seq_len, data.packing, data.document_mask, shuffle_key, pads_tail},
                         is_known ? facts_->packing.at(packing_key(part)) : data::PackingCount{});
  });
}

data::Dataset DataInput::for_training(int64_t tokens) const {
  uint64_t key = hash(config_->data.seed.value_or(config_->train.seed), "shuffle");
  if (!source_name_.empty()) key = hash(key, source_name_);
  return dataset(key_, {0, tokens}, config_->data.shuffle ? std::optional(key) : std::nullopt,
                 /*pads_tail=*/false);
}

data::Dataset DataInput::for_validation(const std::string& blamed_key, int64_t tokens,
                                        bool pads_tail) const {
  data::Dataset tail =
      dataset(blamed_key, {corpus_->size() - tokens, corpus_->size()}, std::nullopt, pads_tail);
  if (files.empty() || files.back().layout.count >= tokens) return tail;
  std::vector<int64_t> starts{0};
  for (const data::TokenFile& file : files) starts.push_back(starts.back() + file.layout.count);
  tail.spread_samples(starts);
  return tail;
}

void DataInput::tell(const std::vector<std::string>& notes, std::vector<std::string>& lines) const {
  for (const std::string& note : notes) lines.push_back(fmt::format("{}: {}", key_, note));
}

}  // namespace braid::train
