#include "braid/hf/tokenizer.h"

#include <nlohmann/json.hpp>
#include <set>

#include "braid/base/error.h"
#include "braid/base/text.h"
#include "braid/hf/json_file.h"
#include "braid/hf/vocabulary.h"

namespace braid::hf {
namespace {

namespace fs = std::filesystem;
using nlohmann::json;

constexpr std::array kVocabularyFiles{"tokenizer.json", "tokenizer.model", "vocab.json"};
constexpr std::string_view kOtherFiles =
    "merges.txt vocab.txt spiece.model sentencepiece.bpe.model tiktoken.model "
    "tokenizer_config.json special_tokens_map.json added_tokens.json chat_template.jinja "
    "generation_config.json";
constexpr std::string_view kTemplates = "additional_chat_templates";

/// Takes tokenizer.json as it is, in transformers 4 and 5.
constexpr std::string_view kGenericClass = "PreTrainedTokenizerFast";

/// A class of transformers, its default eos_token, and the model types that imply it.
struct TokenizerClass {
  std::string_view name;
  std::string_view eos_token;
  std::string_view model_types;
};

constexpr std::array<TokenizerClass, 8> kClasses{
    {{"GPT2Tokenizer", "<|endoftext|>", "gpt2 gpt_bigcode gpt_neo gptj opt phi starcoder2"},
     {"GPTNeoXTokenizer", "<|endoftext|>", "gpt_neox mamba mamba2 mpt olmo olmoe rwkv stablelm"},
     {"Qwen2Tokenizer", "<|endoftext|>", "qwen2 qwen2_moe qwen3 qwen3_moe"},
     {"GemmaTokenizer", "<eos>", "gemma gemma2 gemma3 gemma3_text"},
     {"RobertaTokenizer", "</s>", "bart roberta"},
     {"T5Tokenizer", "</s>", "t5"},
     {"BertTokenizer", "", "bert distilbert"},
     {"LlamaTokenizer", "</s>", ""}}};

/// For these model types, transformers 5 takes tokenizer.json as it is, whatever class is named.
constexpr std::string_view kTypesWithGenericClass =
    "arctic chameleon chatlm cohere_asr deepseek_ocr deepseek_ocr2 deepseek_v2 deepseek_v3 "
    "deepseek_v4 deepseek_vl deepseek_vl_hybrid deepseek_vl_v2 fuyu glm glm4 glm4_moe "
    "glm4_moe_lite glm4v glm4v_moe glm_image glmasr got_ocr2 granite granitemoe granitemoehybrid "
    "granitemoeshared h2ovl_chat hyperclovax_vlm internlm2 internvl_chat jamba janus llava "
    "llava_next minicpmv minicpmv4_6 minimax_m2 ministral ministral3 mistral mistral3 mixtral "
    "modernbert molmo molmo2 nemotron nvfp4 olmo3 olmo_hybrid opencua openvla phi3 phi3_v phimoe "
    "pixtral step3_vl step3p5 vipllava voxtral voxtral_realtime";

bool lists(std::string_view words, const std::string& word) {
  return std::ranges::count(split_text(words, ' '), word) > 0;
}

/// A string, or the content of an AddedToken; else empty.
std::string text_in(const json& value) {
  const json& text = value.is_object() ? field_of(value, "content") : value;
  return text.is_string() ? text.get<std::string>() : "";
}

/// The ids in a field that has one or a list, without those that the model lacks.
std::vector<int64_t> ids_in(const json& value, int64_t vocab) {
  std::vector<int64_t> ids;
  for (const json& id : value) {
    if (id.is_number_integer() && id >= 0 && id < vocab) ids.push_back(id.get<int64_t>());
  }
  return ids;
}

json as_field(const std::vector<int64_t>& ids) {
  return ids.empty() ? json() : ids.size() == 1 ? json(ids[0]) : json(ids);
}

class TokenizerAdapter {
 public:
  TokenizerAdapter(fs::path folder, json& config)
      : folder_(std::move(folder)),
        config_(config),
        vocab_(config.at("vocab_size").get<int64_t>()),
        settings_(object_in("tokenizer_config.json")),
        vocabulary_(read_vocabulary(folder_)) {
    try {
      their_config_ = object_in("config.json");
    } catch (const InputError& error) {
      files_.warnings.push_back(fmt::format("{}; the export takes nothing from it", error.what()));
    }
  }

  TokenizerFiles run(bool is_inherited) {
    check_fit(is_inherited);
    const json original = settings_;
    name_class();
    copy_files();
    set_token_ids();
    // Without a version, transformers takes a large tokenizer for a faulty one of Mistral's.
    if (field_of(settings_, "fix_mistral_regex") != true) config_["transformers_version"] = "5.0.0";
    if (settings_ != original) {
      // The default, 10^30, would be written back as a float.
      if (field_of(settings_, "model_max_length") > 1e20) settings_.erase("model_max_length");
      files_.contents["tokenizer_config.json"] = settings_.dump(2) + "\n";
    }
    return std::move(files_);
  }

 private:
  json object_in(const char* name) const {
    const fs::path file = folder_ / name;
    if (!fs::exists(file)) return json::object();
    return blaming(file.string(), [&] { return read_object(file); });
  }

  /// transformers also appends the special tokens that the settings name and the vocabulary lacks.
  std::map<std::string, int64_t> added_tokens(int64_t size) const {
    std::map<std::string, int64_t> added = vocabulary_.added;
    if (size == 0) return added;  // The vocabulary is in a form that Braid cannot read.
    for (const auto& [token, id] : added) size = std::max(size, id + 1);
    const auto append = [&](const json& value) {
      const std::string token = text_in(value);
      if (!token.empty() && !vocabulary_.learnt.contains(token) &&
          added.emplace(token, size).second)
        ++size;
    };
    json named = settings_;
    if (!named.contains("added_tokens_decoder")) named.update(object_in("special_tokens_map.json"));
    for (const auto& [key, value] : named.items()) {
      if (key.ends_with("_token")) append(value);
      if (key.ends_with("_special_tokens")) std::for_each(value.begin(), value.end(), append);
    }
    return added;
  }

  void check_fit(bool is_inherited) {
    const int64_t size = vocabulary_.learnt_size();
    if (size > vocab_) {
      throw InputError("the tokenizer of {} has {} tokens, and the model only {}", folder_.string(),
                       size, vocab_);
    }
    for (const auto& [token, id] : added_tokens(size)) {
      if (id < vocab_) continue;
      const std::string fault =
          fmt::format("the tokenizer of {} adds {:.100} as token {}, and the model has only {}",
                      folder_.string(), token, id, vocab_);
      if (!is_inherited) throw InputError(fault);
      files_.warnings.push_back(fault);
      break;
    }
  }

  /// AutoTokenizer chooses a class partly by the model's type, which the export changes.
  void name_class() {
    const std::string type = text_in(field_of(their_config_, "model_type"));
    const bool is_whole = fs::exists(folder_ / kVocabularyFiles[0]);
    const json& code = field_of(field_of(their_config_, "auto_map"), "AutoTokenizer");
    if (!code.is_null()) settings_.emplace("auto_map", json{{"AutoTokenizer", code}});
    const std::string named = text_in(field_of(settings_, "tokenizer_class"));
    std::string name = named.empty() ? text_in(field_of(their_config_, "tokenizer_class")) : named;
    if (name.empty() && type == "llama" && config_["model_type"] == "llama") return;
    // For this type, transformers 5 overrules the class that is named.
    if (type == "qwen2" && !named.empty() && !named.starts_with("Qwen2Tokenizer") &&
        !settings_.contains("auto_map"))
      name = "Qwen2Tokenizer";
    if (name == "TokenizersBackend" ||
        (is_whole && !settings_.contains("auto_map") && lists(kTypesWithGenericClass, type)))
      name = kGenericClass;
    for (const TokenizerClass& known : kClasses) {
      if (name.empty() && lists(known.model_types, type)) name = known.name;
    }
    if (name.empty()) {
      name = is_whole                             ? kGenericClass
             : fs::exists(folder_ / "vocab.json") ? "GPT2Tokenizer"
                                                  : "LlamaTokenizer";
      files_.warnings.push_back(
          fmt::format("{} names no tokenizer_class, so the export has {}", folder_.string(), name));
    }
    settings_["tokenizer_class"] = name;
    // transformers 4 would add token_type_ids, which generate() refuses.
    if (name == kGenericClass && name != named)
      settings_.emplace("model_input_names", json{"input_ids", "attention_mask"});
    // transformers 5 saves this list under a name that 4 reads as a map. Both read the old name.
    if (field_of(settings_, "extra_special_tokens").is_array()) {
      settings_["additional_special_tokens"] = settings_["extra_special_tokens"];
      settings_.erase("extra_special_tokens");
    }
  }

  void copy_files() {
    files_.contents = read_tokenizer_files(folder_);
    files_.contents.erase("config.json");
    const json& map = field_of(settings_, "auto_map");
    const json& code = map.is_object() ? field_of(map, "AutoTokenizer") : map;
    if (code.is_null()) return;
    files_.warnings.push_back(fmt::format(
        "the tokenizer of {} has code of its own; copy any other files that the code reads",
        folder_.string()));
  }

  /// The id of the tokenizer's eos_token, say, if the model has that token.
  std::optional<int64_t> id_of(const std::string& role) const {
    std::string token = text_in(field_of(settings_, role));
    if (!settings_.contains("added_tokens_decoder")) {
      const json map = object_in("special_tokens_map.json");
      if (map.contains(role)) token = text_in(map[role]);
    }
    const std::string name = text_in(field_of(settings_, "tokenizer_class"));
    for (const TokenizerClass& known : kClasses) {
      if (role == "eos_token" && token.empty() && name.starts_with(known.name))
        token = known.eos_token;
    }
    for (const auto* tokens : {&vocabulary_.added, &vocabulary_.learnt}) {
      const auto found = tokens->find(token);
      if (!token.empty() && found != tokens->end() && found->second < vocab_) return found->second;
    }
    return std::nullopt;
  }

  /// Generation stops wherever the source's does, and at the tokenizer's eos_token, with which
  /// `braid tokenize` ends each document.
  void set_token_ids() {
    copy_token_ids(their_config_, config_);
    for (const std::string role : {"bos_token", "pad_token"}) {
      const std::optional<int64_t> id = id_of(role);
      if (id && field_of(config_, role + "_id").is_null()) config_[role + "_id"] = *id;
    }
    const auto with_eos = [&, eos = id_of("eos_token")](const json& field) {
      std::vector<int64_t> ids = ids_in(field, vocab_);
      if (eos && std::ranges::count(ids, *eos) == 0) ids.push_back(*eos);
      return as_field(ids);
    };
    json stops = config_["eos_token_id"] = with_eos(config_["eos_token_id"]);
    if (fs::exists(folder_ / "generation_config.json")) {
      json generation = object_in("generation_config.json");
      const json& own = field_of(generation, "eos_token_id");
      if (!ids_in(own, vocab_).empty()) stops = with_eos(own);
      if (stops != own) {
        generation["eos_token_id"] = stops;
        files_.contents["generation_config.json"] = generation.dump(2) + "\n";
      }
    }
    if (!stops.is_null()) return;
    files_.warnings.push_back(
        fmt::format("{} has no eos_token that the model knows, so generation will not stop by "
                    "itself; set eos_token_id in the export's config.json",
                    folder_.string()));
  }

  fs::path folder_;
  json& config_;
  int64_t vocab_;
  json settings_;  // tokenizer_config.json.
  Vocabulary vocabulary_;
  json their_config_;
  TokenizerFiles files_;
};

}  // namespace

std::map<std::string, std::string> read_tokenizer_files(const fs::path& folder) {
  std::map<std::string, std::string> contents;
  size_t bytes = 0;
  const auto take = [&](const fs::path& name) {
    const fs::path file = folder / name;
    bytes += (contents[name.string()] = blaming(file.string(), [&] {
                return read_bounded(file, kMostTokenizerBytes);
              })).size();
    if (bytes > 2 * kMostTokenizerBytes) {
      throw InputError("the tokenizer of {} is larger than {} MiB", folder.string(),
                       2 * kMostTokenizerBytes >> 20U);
    }
  };
  std::set<std::string> modules;
  for (const char* name : {"tokenizer_config.json", "config.json"}) {
    json settings;
    try {
      settings = read_object(folder / name);
    } catch (const Error&) {
      continue;  // Those who need the file report its fault.
    }
    take(name);
    const json& map = field_of(settings, "auto_map");
    for (const json& reference : map.is_object() ? field_of(map, "AutoTokenizer") : map)
      modules.insert(fs::path(text_in(reference)).replace_extension("py").string());
  }
  for (const fs::path& file : fs::directory_iterator(folder)) {
    const std::string name = file.filename().string();
    if (fs::is_directory(file) || !fs::exists(file) || contents.contains(name)) continue;
    if (name.starts_with("tokenizer.") || name == "vocab.json" || lists(kOtherFiles, name) ||
        modules.contains(name))
      take(name);
  }
  std::error_code absent;
  for (const fs::path& file : fs::directory_iterator(folder / kTemplates, absent)) {
    if (file.extension() == ".jinja") take(kTemplates / file.filename());
  }
  return contents;
}

TokenizerFiles adapt_tokenizer(const fs::path& folder, bool is_inherited, json& config) {
  if (!has_tokenizer(folder)) {
    throw InputError("--tokenizer {}: expected a folder with a {}, {} or {}", folder.string(),
                     kVocabularyFiles[0], kVocabularyFiles[1], kVocabularyFiles[2]);
  }
  return TokenizerAdapter(folder, config).run(is_inherited);
}

void copy_token_ids(const json& from, json& config) {
  for (const char* name : {"bos_token_id", "eos_token_id", "pad_token_id"}) {
    const auto ids = ids_in(field_of(from, name), config.at("vocab_size").get<int64_t>());
    if (!ids.empty()) config[name] = as_field(ids);
  }
}

}  // namespace braid::hf
