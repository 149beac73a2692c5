#include "braid/data/tokenized_folder.h"

#include <nlohmann/json.hpp>

#include "braid/base/error.h"
#include "braid/base/file.h"

namespace braid::data {

namespace fs = std::filesystem;

std::shared_ptr<const TokenizedFolder> read_tokenized_folder(const fs::path& folder) {
  const fs::path file = folder / TokenizedFolder::kManifest;
  if (!fs::is_regular_file(file)) return nullptr;
  const auto tokenized = std::make_shared<TokenizedFolder>();
  tokenized->path = folder;
  try {
    const nlohmann::json manifest = nlohmann::json::parse(read_file(file));
    if (manifest.at("format").get<int>() != 1)
      throw InputError("{} is from a later Braid, whose format this one lacks", file.string());
    if (!manifest.at("complete").get<bool>()) {
      throw InputError("{} is unfinished; run the same 'braid tokenize' again, and it goes on",
                       folder.string());
    }
    for (const nlohmann::json& shard : manifest.at("shards")) {
      tokenized->shards[shard.at("name").get<std::string>() + ".bin"] = {
          shard.at("tokens"), shard.at("bytes"), shard.at("mask")};
    }
  } catch (const nlohmann::json::exception& error) {
    throw InputError("{} is damaged: {}", file.string(), error.what());
  }
  return tokenized;
}

}  // namespace braid::data
