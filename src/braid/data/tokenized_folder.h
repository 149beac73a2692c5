#pragma once

#include <filesystem>
#include <map>
#include <memory>
#include <string>

namespace braid::data {

/// The output of `braid tokenize`: shards in Megatron's format, their loss masks, the tokenizer,
/// and a manifest. docs/tokenizing.md has the format.
struct TokenizedFolder {
  static constexpr const char* kManifest = "braid-data.json";

  struct Shard {
    int64_t tokens = 0;
    int64_t text_bytes = 0;
    bool has_loss_mask = false;
  };

  std::filesystem::path path;
  std::map<std::string, Shard> shards;  ///< By the name of the .bin file.
};

/// Null if the folder has no manifest. A damaged or unfinished one is an InputError.
std::shared_ptr<const TokenizedFolder> read_tokenized_folder(const std::filesystem::path& folder);

}  // namespace braid::data
