#pragma once

#include <filesystem>
#include <map>
#include <nlohmann/json_fwd.hpp>
#include <string>
#include <vector>

namespace braid::hf {

/// The files of a folder that make up its tokenizer, by path within it. config.json is one, since
/// it decides the tokenizer's class.
std::map<std::string, std::string> read_tokenizer_files(const std::filesystem::path& folder);

/// What an export takes from a folder with a tokenizer.
struct TokenizerFiles {
  std::map<std::string, std::string> contents;  ///< By path within the export.
  std::vector<std::string> warnings;
};

/// The files with which transformers loads the same tokenizer beside the model of `config` as it
/// does from `folder`. `config` gains the ids by which generation stops. A tokenizer that does not
/// fit the model is an InputError, unless the model began with it, as `is_inherited` says.
TokenizerFiles adapt_tokenizer(const std::filesystem::path& folder, bool is_inherited,
                               nlohmann::json& config);

/// Copies the ids of the special tokens from one config.json to another, if its model has them.
void copy_token_ids(const nlohmann::json& from, nlohmann::json& config);

}  // namespace braid::hf
