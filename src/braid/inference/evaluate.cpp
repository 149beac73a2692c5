#include "braid/inference/evaluate.h"

#include <numbers>
#include <numeric>

#include "braid/base/log.h"
#include "braid/inference/eval_inputs.h"
#include "braid/inference/predictor.h"
#include "braid/train/datasets.h"

namespace braid::inference {
namespace {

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

void report_doubts(const SavedModel& saved, const train::ValidationData& valid) {
  if (valid.content) check_content(saved, *valid.content);
  for (const std::string& warning : valid.warnings) log_warning(warning);
}

/// Scores one set after another, with one copy of the weights.
class Scorer {
 public:
  Scorer(const SavedModel& saved, int64_t most_sequences)
      : saved_(saved),
        at_once_(std::clamp<int64_t>(most_sequences, 1, saved.config.train.micro_batch)) {}

  Score operator()(const std::string& name, const train::ValidationSet& set) {
    if (!predictor_) predictor_.emplace(saved_, at_once_);
    const data::Dataset dataset = train::validated_sequences(saved_.config, set.dataset);
    Score score{name};
    for_blocks({0, dataset.count()}, at_once_, [&](Range sequences) {
      data::Batch batch;
      dataset.read(sequences, batch);
      const std::vector<float> losses = predictor_->losses(batch);
      score.loss = std::accumulate(losses.begin(), losses.end(), score.loss);
      score.tokens += batch.counted();
    });
    score.loss /= static_cast<double>(score.tokens);
    if (set.tokens_per_byte)
      score.bits_per_byte = score.loss * *set.tokens_per_byte / std::numbers::ln2;
    return score;
  }

 private:
  const SavedModel& saved_;
  int64_t at_once_;
  std::optional<Predictor> predictor_;
};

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

}  // namespace

Evaluation evaluate_run(const SavedModel& saved) {
  const train::ValidationData valid = train::open_validation(saved.config, evaluated(saved));
  report_doubts(saved, valid);
  int64_t most = 0;
  for (const train::ValidationSet& set : valid.sets) most = std::max(most, set.dataset.count());
  Scorer score(saved, most);
  std::vector<Score> scores;
  scores.reserve(valid.sets.size());
  for (const train::ValidationSet& set : valid.sets) scores.push_back(score(set.name, set));
  if (saved.config.data.blend.empty()) return {scores[0]};
  std::vector<double> losses(scores.size());
  std::ranges::transform(scores, losses.begin(), &Score::loss);
  return {{"", blended_loss(valid.sets, losses), pooled(scores).tokens}, scores};
}

Evaluation evaluate_files(SavedModel& saved, const std::vector<Setting>& flags) {
  const EvalInputs inputs(saved);
  const std::vector<EvalInput>& parts = inputs.parts();
  std::optional<EvalInput> joined;
  if (std::ranges::none_of(parts, &EvalInput::is_tokenized)) joined = inputs.joined();

  // One sequence that holds all of the longest input gives the same losses as a longer one.
  Config::Data& data = saved.config.data;
  const int64_t longest =
      joined ? joined->tokens : std::ranges::max(parts, {}, &EvalInput::tokens).tokens;
  if (longest > 1) data.seq_len = std::min(data.seq_len, longest - 1);

  // A Hugging Face model has no run that could tell how to read documents.
  const bool chooses_mask = !saved.checkpoint && !has_key(flags, "data.document_mask");
  const bool chooses_packing = !saved.checkpoint && !has_key(flags, "data.packing");
  if (chooses_mask) data.document_mask = std::ranges::any_of(parts, &EvalInput::has_index);
  const auto open = [&](const EvalInput& input) {
    Config own = input.as_valid(saved.config);
    if (chooses_mask) own.data.document_mask = input.has_index;
    if (chooses_packing && input.has_index && input.has_loss_mask)
      own.data.packing = data::Packing::Whole;
    train::ValidationData valid = train::open_validation(
        own, evaluated(saved), /*pads_tail=*/input.is_tokenized || input.tokens <= data.seq_len);
    if (input.is_scratch) valid.content.reset();
    return valid;
  };
  Scorer score(saved, longest > 0 ? ceil_div(longest - 1, data.seq_len) : INT64_MAX);
  const auto checked_score = [&](const EvalInput& input) {
    const train::ValidationData valid = open(input);
    report_doubts(saved, valid);
    return score(input.name, valid.sets[0]);
  };

  std::vector<Score> scores;
  if (!joined) {
    std::ranges::transform(parts, std::back_inserter(scores), checked_score);
    return {pooled(scores), scores};
  }
  const Score total = checked_score(*joined);
  if (parts.size() == 1)
    return {total, {{parts[0].name, total.loss, total.tokens, total.bits_per_byte}}};
  for (const EvalInput& part : parts) {
    try {
      scores.push_back(score(part.name, open(part).sets[0]));
    } catch (const InputError& error) {
      log_warning(fmt::format("a file gets no line of its own: {}", error.what()));
    }
  }
  return {total, scores};
}

}  // namespace braid::inference
