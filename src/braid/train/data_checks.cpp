#include "braid/train/data_checks.h"

#include "braid/base/error.h"
#include "braid/checkpoint/folder.h"
#include "braid/hf/config_json.h"
#include "braid/train/data_changes.h"

namespace braid::train {
namespace {

/// Loading the weights reports any fault in train.init.
bool starts_from_tokens(const Config& config) {
  if (config.train.init.empty()) return false;
  try {
    const checkpoint::Weights weights(checkpoint::find_checkpoint(config.train.init));
    return fit_of(data::Content::Text, content_learnt(weights)) != data::Fit::Good;
  } catch (const std::runtime_error&) {
    return false;
  }
}

}  // namespace

void compare_contents(const DataInput& first, DataInput& other) {
  if (other.files.empty() || first.is_text() == other.is_text()) return;
  const std::string& path = other.files.front().path;
  if (first.files.empty()) {
    other.warnings.push_back(fmt::format(
        "{} is text, which is read as bytes, but {} is synthetic tokens", path, first.key()));
    return;
  }
  const data::Fit fit = fit_of(*first.content(), *other.content());
  if (fit == data::Fit::Good) return;
  (fit == data::Fit::Wrong ? other.faults : other.warnings)
      .push_back(fmt::format(
          "{} {}, but {} {}; give both the same kind: 'braid tokenize' makes tokens of text", path,
          other.is_text() ? "is text, which is read as bytes" : "holds tokens", first.key(),
          other.is_text() ? "holds tokens" : "is text"));
}

void warn_of_text(const Config& config, DataInput& train) {
  constexpr std::string_view kText = "it is text, which Braid reads as bytes";
  if (!train.is_text()) return;
  if (!config.data.tokenizer.empty()) {
    throw InputError("{}: {}, so data.tokenizer would go unused; 'braid tokenize' applies it",
                     train.key(), kText);
  }
  if (config.model.vocab <= 256) return;
  if (hf::is_pretrained(config.train.init)) {
    train.warnings.push_back(fmt::format(
        "{}, and train.init has learnt a tokenizer's tokens; 'braid tokenize' makes those", kText));
  } else if (starts_from_tokens(config)) {
    train.warnings.push_back(fmt::format(
        "{}, and train.init seems to have learnt tokens; 'braid tokenize' makes those", kText));
  } else if (config.data.format == data::Format::Auto) {
    train.warnings.push_back(
        fmt::format("{}, and model.vocab is {}; 'braid tokenize' makes tokens, and data.format = "
                    "text keeps the bytes",
                    kText, config.model.vocab));
  }
}

void warn_of_cuts(const Config& config, DataInput& input, const data::Dataset& dataset) {
  const data::PackingCount* packing = dataset.packing();
  if (packing == nullptr || packing->cut == 0 || !input.corpus().has_loss_mask()) return;
  input.warnings.push_back(fmt::format(
      "data.seq_len = {} cuts {} of its {} documents, so answers after a cut lack their prompt; a "
      "longer one keeps chats whole",
      config.data.seq_len, packing->cut, packing->documents));
}

}  // namespace braid::train
