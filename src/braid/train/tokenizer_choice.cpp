#include "braid/train/tokenizer_choice.h"

#include <nlohmann/json.hpp>

#include "braid/base/error.h"
#include "braid/checkpoint/folder.h"
#include "braid/config/tokenizers.h"
#include "braid/hf/json_file.h"
#include "braid/hf/vocabulary.h"

namespace braid::train {
namespace {

struct TokenizerOffer : NamedTokenizer {
  enum class Of : uint8_t { User, Training, Validation, Model } of;
  bool has_loss_mask = false;
  hf::Vocabulary vocabulary;
  int64_t size = 0;

  bool is_of_data() const { return of == Of::Training || of == Of::Validation; }
  std::string name() const {
    return fmt::format("the tokenizer of {} ({})", origin, folder.string());
  }
  auto merit() const {
    const bool has_template = !vocabulary.chat_template.empty();
    return std::tuple(of == Of::User, of != Of::Validation, size, has_template && has_loss_mask,
                      has_template);
  }
};

std::vector<TokenizerOffer> offers_of(const std::vector<const DataInput*>& inputs) {
  using enum TokenizerOffer::Of;
  std::vector<TokenizerOffer> offers;
  for (const DataInput* input : inputs) {
    std::map<std::filesystem::path, bool> masked;  // By folder.
    for (const data::TokenFile& file : input->files) {
      if (file.tokenized) masked[file.tokenized->path] |= file.has_loss_mask;
    }
    for (const auto& [folder, has_loss_mask] : masked) {
      if (!hf::has_tokenizer(folder)) continue;
      offers.push_back({{input->key(), folder},
                        input->key().ends_with(".train") ? Training : Validation,
                        has_loss_mask});
    }
  }
  return offers;
}

/// Reads each offer's vocabulary, and keeps of its tokens only their number.
void read_and_compare(std::vector<TokenizerOffer>& offers, int64_t model_vocab) {
  std::map<int64_t, std::pair<std::string, const TokenizerOffer*>> tokens;
  for (TokenizerOffer& offer : offers) {
    hf::Vocabulary& vocabulary = offer.vocabulary;
    vocabulary = blaming(offer.name(), [&] { return hf::read_vocabulary(offer.folder); });
    offer.size = vocabulary.size();
    for (const auto& [id, token] : vocabulary.by_id()) {
      const auto& [known, owner] = tokens.try_emplace(id, token, &offer).first->second;
      if (known == token) continue;
      throw InputError(
          "{} is not {}: token {} is {} in the first, and {} in the second; tokenize the data with "
          "one tokenizer, the model's",
          owner->name(), offer.name(), id, hf::excerpt(known), hf::excerpt(token));
    }
    if (offer.of != TokenizerOffer::Of::Model && vocabulary.learnt_size() > model_vocab) {
      throw InputError("{} has {} tokens, but model.vocab is {}", offer.name(), offer.size,
                       model_vocab);
    }
    vocabulary.learnt.clear();
  }
}

std::vector<std::string_view> differences(const TokenizerOffer& chosen,
                                          const TokenizerOffer& other) {
  const hf::Vocabulary& ours = chosen.vocabulary;
  const hf::Vocabulary& theirs = other.vocabulary;
  std::vector<std::string_view> found;
  if (!theirs.chat_template.empty() && theirs.chat_template != ours.chat_template)
    found.emplace_back("chat template");
  if (!ours.eos.empty() && !theirs.eos.empty() && theirs.eos != ours.eos)
    found.emplace_back("end token");
  if (ours.merges != 0 && theirs.merges != 0 && theirs.merges != ours.merges)
    found.emplace_back("merges");
  // transformers may respell a model's normalizer as it saves the copy in a tokenized folder.
  if (chosen.is_of_data() && other.is_of_data() && theirs.normalizer != ours.normalizer)
    found.emplace_back("normalizer");
  return found;
}

}  // namespace

NamedTokenizer tokenizer_of_start(const Config& config) {
  const std::filesystem::path kept = config::tokenizer_in_run(config.run.dir);
  if (hf::has_tokenizer(kept) && !checkpoint::Folder::of_run(config.run.dir).steps().empty())
    return {"the run", kept};
  if (!config.train.branch.empty())
    return {"train.branch", config::tokenizer_of_model(config.train.branch)};
  return {"train.init", config::tokenizer_of_model(config.train.init)};
}

TokenizerChoice agree_on_tokenizer(const Config& config,
                                   const std::vector<const DataInput*>& inputs,
                                   const NamedTokenizer& of_model) {
  using enum TokenizerOffer::Of;
  std::vector<TokenizerOffer> offers = offers_of(inputs);
  if (std::filesystem::path given = config.data.tokenizer; !given.empty()) {
    if (!hf::has_tokenizer(given) && of_model.folder == config::tokenizer_in_run(config.run.dir))
      given = of_model.folder;
    if (!hf::has_tokenizer(given)) {
      throw InputError(
          "data.tokenizer: {} is no folder with a tokenizer; 'hf download NAME --local-dir FOLDER' "
          "makes one",
          given.string());
    }
    offers.insert(offers.begin(), {{"data.tokenizer", given}, User});
  }
  if (offers.empty()) return {of_model.folder};
  if (!of_model.folder.empty()) offers.push_back({of_model, Model});
  read_and_compare(offers, config.model.vocab);

  const TokenizerOffer& chosen = *std::ranges::max_element(offers, {}, &TokenizerOffer::merit);
  TokenizerChoice choice{chosen.folder};
  for (const TokenizerOffer& other : offers) {
    const std::vector<std::string_view> found = differences(chosen, other);
    if (found.empty()) continue;
    choice.warnings.push_back(
        fmt::format("the run takes {}, and {} differs in its {}; data.tokenizer chooses another",
                    chosen.name(), other.name(), fmt::join(found, " and ")));
  }
  return choice;
}

}  // namespace braid::train
