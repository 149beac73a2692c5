#include "braid/hf/vocabulary.h"

#include <nlohmann/json.hpp>
#include <optional>

#include "braid/base/error.h"
#include "braid/base/random.h"
#include "braid/base/text.h"
#include "braid/hf/json_file.h"

namespace braid::hf {
namespace {

namespace fs = std::filesystem;
using nlohmann::json;
using Tokens = std::map<std::string, int64_t>;

void add_token(Tokens& tokens, const json& text, const json& id) {
  constexpr size_t kMostTokens = 2'000'000;
  if (!text.is_string() || !id.is_number_integer() || id < 0 || id > INT32_MAX)
    throw Error("{} with the id {} is no token", excerpt(text), excerpt(id));
  tokens[text.get<std::string>()] = id.get<int64_t>();
  if (tokens.size() > kMostTokens) throw Error("it has more than {} tokens", kMostTokens);
}

/// `listed` has the ids by token, or for a unigram model each token with its score, in order.
void add_tokens(Tokens& tokens, const json& listed) {
  int64_t index = 0;
  for (const auto& [text, entry] : listed.items()) {
    if (listed.is_object()) {
      add_token(tokens, text, entry);
    } else {
      add_token(tokens, entry.is_array() && !entry.empty() ? entry[0] : entry, index++);
    }
  }
}

/// Takes a protobuf's field 1, of bytes, from the front of `message`, if it is there.
std::optional<std::string_view> take_first_field(std::string_view& message) {
  if (!message.starts_with('\x0A')) return std::nullopt;
  size_t length = 0;
  for (size_t i = 1; i < std::min<size_t>(message.size(), 6); ++i) {
    const auto byte = static_cast<uint8_t>(message[i]);
    length |= size_t{byte & 0x7FU} << (7 * (i - 1));
    if (byte >= 0x80) continue;
    if (length >= message.size() - i) break;
    const std::string_view field = message.substr(i + 1, length);
    message.remove_prefix(i + 1 + length);
    return field;
  }
  throw Error("it is truncated");
}

/// A SentencePiece model begins with its pieces, and each piece with its text.
void add_pieces(Tokens& tokens, std::string_view model) {
  for (int64_t id = 0; auto piece = take_first_field(model); ++id)
    add_token(tokens, take_first_field(*piece).value_or(""), id);
}

int64_t size_of_tokens(const Tokens& tokens) {
  int64_t size = 0;
  for (const auto& [token, id] : tokens) size = std::max(size, id + 1);
  return size;
}

/// A merge is written as "a b" or as ["a", "b"].
uint64_t hash_of_merges(const json& merges) {
  uint64_t sum = 1;
  for (const json& merge : merges) {
    std::string text;
    for (const json& part : merge) text += (part.is_string() ? part.get<std::string>() : "") + ' ';
    sum = hash(sum, text);
  }
  return sum;
}

}  // namespace

bool has_tokenizer(const fs::path& folder) {
  std::error_code unreadable;
  return !folder.empty() &&
         std::ranges::any_of(
             std::array{"tokenizer.json", "tokenizer.model", "vocab.json"},
             [&](const char* name) { return fs::exists(folder / name, unreadable); });
}

int64_t Vocabulary::learnt_size() const { return size_of_tokens(learnt); }

int64_t Vocabulary::size() const {
  return learnt.empty() ? 0 : std::max(learnt_size(), size_of_tokens(added));
}

std::map<int64_t, std::string> Vocabulary::by_id() const {
  std::map<int64_t, std::string> texts;
  for (const Tokens* tokens : {&learnt, &added}) {
    for (const auto& [token, id] : *tokens) texts[id] = token;
  }
  return texts;
}

Vocabulary read_vocabulary(const fs::path& folder) {
  if (!has_tokenizer(folder)) {
    throw InputError("{} is no folder with a tokenizer.json, tokenizer.model or vocab.json",
                     folder.string());
  }
  Vocabulary vocabulary;
  const auto with = [&](const char* name, const std::function<void(const fs::path&)>& read) {
    const fs::path file = folder / name;
    if (!fs::exists(file)) return false;
    blaming(file.string(), [&] { read(file); });
    return true;
  };
  json settings = json::object();
  with("tokenizer_config.json", [&](const fs::path& file) { settings = read_object(file); });
  const auto read_whole = [&](const fs::path& file) {
    const json whole = read_object(file, kMostTokenizerBytes);
    add_tokens(vocabulary.learnt, field_of(field_of(whole, "model"), "vocab"));
    vocabulary.merges = hash_of_merges(field_of(field_of(whole, "model"), "merges"));
    vocabulary.normalizer = field_of(whole, "normalizer").dump();
    for (const json& token : field_of(whole, "added_tokens"))
      add_token(vocabulary.added, field_of(token, "content"), field_of(token, "id"));
  };
  const auto read_ids = [&](const fs::path& file) {
    add_tokens(vocabulary.learnt, read_object(file));
  };
  if (!with("tokenizer.json", read_whole) && !with("vocab.json", read_ids)) {
    with("tokenizer.model", [&](const fs::path& file) {
      add_pieces(vocabulary.learnt, read_bounded(file, kMostTokenizerBytes));
    });
  }
  if (!settings.contains("added_tokens_decoder")) {
    with("added_tokens.json",
         [&](const fs::path& file) { add_tokens(vocabulary.added, read_object(file)); });
  }
  with("tokenizer_config.json", [&](const fs::path&) {
    for (const auto& [id, token] : field_of(settings, "added_tokens_decoder").items())
      add_token(vocabulary.added, field_of(token, "content"), parse_integer(id).value_or(-1));
  });
  const json& eos = field_of(settings, "eos_token");
  if (const json& text = eos.is_object() ? field_of(eos, "content") : eos; text.is_string())
    vocabulary.eos = text.get<std::string>();
  if (const json& chat = field_of(settings, "chat_template"); !chat.is_null())
    vocabulary.chat_template = chat.is_string() ? chat.get<std::string>() : chat.dump();
  with("chat_template.jinja", [&](const fs::path& file) {
    vocabulary.chat_template = read_bounded(file, kMostJsonBytes);
  });
  return vocabulary;
}

}  // namespace braid::hf
