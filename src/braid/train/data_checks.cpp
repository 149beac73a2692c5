#include "braid/train/data_checks.h"

#include <set>

#include "braid/base/error.h"
#include "braid/checkpoint/folder.h"
#include "braid/config/tokenizers.h"
#include "braid/hf/config_json.h"
#include "braid/hf/vocabulary.h"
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

std::vector<NamedTokenizer> tokenizers_of(const std::vector<const DataInput*>& inputs) {
  std::vector<NamedTokenizer> found;
  std::set<std::filesystem::path> seen;
  for (const DataInput* input : inputs) {
    for (const data::TokenFile& file : input->files) {
      if (!file.tokenized || !seen.insert(file.tokenized->path).second) continue;
      if (hf::has_tokenizer(file.tokenized->path))
        found.push_back({input->key(), file.tokenized->path});
    }
  }
  return found;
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

NamedTokenizer tokenizer_of_start(const Config& config) {
  const std::filesystem::path kept = config::tokenizer_in_run(config.run.dir);
  if (hf::has_tokenizer(kept) && !checkpoint::Folder::of_run(config.run.dir).steps().empty())
    return {"the run", kept};
  if (!config.train.branch.empty())
    return {"train.branch", config::tokenizer_of_model(config.train.branch)};
  return {"train.init", config::tokenizer_of_model(config.train.init)};
}

std::filesystem::path agree_on_tokenizer(const Config& config,
                                         const std::vector<const DataInput*>& inputs,
                                         const NamedTokenizer& of_model) {
  std::vector<NamedTokenizer> all = tokenizers_of(inputs);
  if (const std::filesystem::path& given = config.data.tokenizer; hf::has_tokenizer(given)) {
    all.insert(all.begin(), {"data.tokenizer", given});
  } else if (!given.empty() && of_model.folder != config::tokenizer_in_run(config.run.dir)) {
    throw InputError(
        "data.tokenizer: {} is no folder with a tokenizer; 'hf download NAME --local-dir FOLDER' "
        "makes one",
        given.string());
  }
  if (all.empty()) return of_model.folder;
  if (!of_model.folder.empty()) all.push_back(of_model);

  const auto named = [](const NamedTokenizer& one) {
    return fmt::format("the tokenizer of {} ({})", one.origin, one.folder.string());
  };
  const auto read = [&](const NamedTokenizer& one) {
    return blaming(named(one), [&] { return hf::read_vocabulary(one.folder); });
  };
  const hf::Vocabulary first = read(all[0]);
  for (size_t i = 1; i < all.size(); ++i) {
    const std::optional<std::string> difference = first_difference(first, read(all[i]));
    if (!difference) continue;
    throw InputError("{} is not {}: {}; tokenize the data with one tokenizer, the model's",
                     named(all[0]), named(all[i]), *difference);
  }
  if (first.learnt_size() > config.model.vocab) {
    throw InputError("{} has {} tokens, but model.vocab is {}", named(all[0]), first.size(),
                     config.model.vocab);
  }
  return all[0].folder;
}

}  // namespace braid::train
