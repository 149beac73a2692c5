#include "braid/inference/evaluate.h"

#include <cstdlib>
#include <numbers>
#include <numeric>

#include "braid/base/log.h"
#include "braid/hf/python_helper.h"
#include "braid/inference/predictor.h"
#include "braid/train/data_input.h"
#include "braid/train/datasets.h"

namespace braid::inference {
namespace {

/// A new folder, which goes with the object.
class ScratchFolder {
 public:
  ScratchFolder() : path_(std::filesystem::temp_directory_path() / "braid-eval-XXXXXX") {
    if (::mkdtemp(path_.data()) == nullptr) throw Error("cannot create {}", path_);
  }
  ScratchFolder(const ScratchFolder&) = delete;
  ScratchFolder& operator=(const ScratchFolder&) = delete;
  ~ScratchFolder() {
    std::error_code ignored;
    std::filesystem::remove_all(path_, ignored);
  }

  std::string operator/(size_t number) const { return fmt::format("{}/{}", path_, number); }

 private:
  std::string path_;
};

void check_content(const SavedModel& saved, data::Content given) {
  const data::Fit fit = fit_of(given, saved.content_learnt());
  if (fit == data::Fit::Good) return;
  const bool is_text = given == data::Content::Text;
  const std::string message =
      is_text ? fmt::format(
                    "data.valid is text, which is read as bytes, but the model {} trained on "
                    "tokens; 'braid tokenize' makes those, and so does --data.tokenizer",
                    fit == data::Fit::Wrong ? "was" : "may have been")
              : "data.valid holds tokens, but the model was trained on the bytes of a text";
  // The run's data may have been replaced since, so a user can insist by naming the format.
  if (fit == data::Fit::Wrong && saved.config.data.format == data::Format::Auto)
    throw InputError("{}. To go on regardless, give data.format", message);
  log_warning(message);
}

train::Evaluated evaluated(const SavedModel& saved) {
  return {saved.checkpoint ? &saved.checkpoint->header() : nullptr, saved.tokenizer};
}

std::vector<train::ValidationSet> open_checked(const SavedModel& saved, const Config& config,
                                               bool pads_tail) {
  train::ValidationData valid = train::open_validation(config, evaluated(saved), pads_tail);
  if (valid.content) check_content(saved, *valid.content);
  for (const std::string& warning : valid.warnings) log_warning(warning);
  return std::move(valid.sets);
}

std::vector<Score> score(const SavedModel& saved, const std::vector<train::ValidationSet>& sets) {
  const Config& config = saved.config;
  int64_t at_once = 1;
  for (const train::ValidationSet& set : sets)
    at_once = std::clamp(set.dataset.count(), at_once, config.train.micro_batch);
  Predictor predictor(saved, at_once);
  std::vector<Score> scores;
  for (const train::ValidationSet& set : sets) {
    const data::Dataset dataset = train::validated_sequences(config, set.dataset);
    Score& own = scores.emplace_back(Score{set.name});
    for_blocks({0, dataset.count()}, at_once, [&](Range sequences) {
      data::Batch batch;
      dataset.read(sequences, batch);
      const std::vector<float> losses = predictor.losses(batch);
      own.loss = std::accumulate(losses.begin(), losses.end(), own.loss);
      own.tokens += batch.counted();
    });
    own.loss /= static_cast<double>(own.tokens);
    if (set.tokens_per_byte)
      own.bits_per_byte = own.loss * *set.tokens_per_byte / std::numbers::ln2;
  }
  return scores;
}

Score pooled(const std::vector<Score>& parts) {
  Score total;
  double bytes = 0;
  for (const Score& part : parts) {
    const double nats = part.loss * static_cast<double>(part.tokens);
    total.loss += nats;
    total.tokens += part.tokens;
    bytes += nats / std::numbers::ln2 / part.bits_per_byte.value_or(NAN);
  }
  if (bytes > 0) total.bits_per_byte = total.loss / std::numbers::ln2 / bytes;
  total.loss /= static_cast<double>(total.tokens);
  return total;
}

Config with_valid(Config config, const std::string& entry) {
  config.data.valid = {entry};
  config.spellings["data.valid"] = entry;
  return config;
}

bool is_text(const Config& config) {
  return train::DataInput(config, config.data.sources()[0], "valid", data::Take::Data).is_text();
}

}  // namespace

Evaluation evaluate_run(const SavedModel& saved) {
  const std::vector<train::ValidationSet> sets = open_checked(saved, saved.config, false);
  const std::vector<Score> scores = score(saved, sets);
  if (saved.config.data.blend.empty()) return {scores[0]};
  std::vector<double> losses(scores.size());
  std::ranges::transform(scores, losses.begin(), &Score::loss);
  return {{"", blended_loss(sets, losses), pooled(scores).tokens}, scores};
}

Evaluation evaluate_files(const SavedModel& saved) {
  const std::vector<std::string>& entries = saved.config.data.valid;
  const auto is_to_tokenize = [&](const std::string& entry) {
    return is_text(with_valid(saved.config, entry));
  };
  const bool tokenizes = saved.tokenizes_text() && std::ranges::any_of(entries, is_to_tokenize);
  // The total is that of the files end to end, as a run would validate on them.
  std::vector<train::ValidationSet> sets;
  if (!tokenizes) sets = open_checked(saved, saved.config, false);
  if (!tokenizes && entries.size() == 1) {
    const Score only = score(saved, sets)[0];
    return {only, {{entries[0], only.loss, only.tokens, only.bits_per_byte}}};
  }

  std::optional<ScratchFolder> scratch;
  if (tokenizes) scratch.emplace();
  for (const std::string& entry : entries) {
    Config own = with_valid(saved.config, entry);
    const bool is_tokenized = tokenizes && is_to_tokenize(entry);
    if (is_tokenized) {
      own.data.valid = {*scratch / sets.size()};
      own.data.format = data::Format::Auto;
      hf::tokenize_files({entry}, saved.tokenizer, own.data.valid[0]);
    }
    try {
      sets.push_back(train::open_validation(own, evaluated(saved), is_tokenized).sets[0]);
    } catch (const InputError&) {
      // It may be shorter than a sequence. Any other fault comes again.
      sets.push_back(train::open_validation(own, evaluated(saved), /*pads_tail=*/true).sets[0]);
    }
    sets.back().name = entry;
  }
  const std::vector<Score> scores = score(saved, sets);
  if (tokenizes) return {pooled(scores), scores};
  return {scores[0], {scores.begin() + 1, scores.end()}};
}

}  // namespace braid::inference
