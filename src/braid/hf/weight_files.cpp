#include "braid/hf/weight_files.h"

#include <climits>
#include <nlohmann/json.hpp>
#include <set>

#include "braid/base/error.h"
#include "braid/base/file.h"
#include "braid/hf/json_file.h"

namespace braid::hf {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kOnlyFile = "model.safetensors";
constexpr std::string_view kIndexFile = "model.safetensors.index.json";

std::vector<fs::path> files_in_index(const fs::path& index) {
  const nlohmann::json listed = read_object(index, safetensors::kMostHeaderBytes);
  std::set<std::string> names;
  for (const nlohmann::json& name : field_of(listed, "weight_map")) {
    if (!name.is_string() || name.get<std::string>().size() > NAME_MAX)
      throw Error("{} is no file's name", excerpt(name));
    names.insert(name.get<std::string>());
    if (names.size() > safetensors::kMostTensors)
      throw Error("it lists more than {} files", safetensors::kMostTensors);
  }
  if (names.empty()) throw Error("it has no weight_map");
  std::vector<fs::path> files;
  files.reserve(names.size());
  for (const std::string& name : names) files.push_back(index.parent_path() / name);
  return files;
}

}  // namespace

std::vector<fs::path> weight_files(const fs::path& folder) {
  fs::path file = folder / kOnlyFile;
  const nlohmann::json config =
      blaming("its config.json", [&] { return read_object(folder / "config.json"); });
  if (const nlohmann::json& named = field_of(config, "transformers_weights"); !named.is_null()) {
    if (!named.is_string() || named.get<std::string>().size() > NAME_MAX)
      throw Error("its transformers_weights, {}, is no file's name", excerpt(named));
    file = folder / named.get<std::string>();
  } else if (!fs::exists(file)) {
    file = folder / kIndexFile;
    if (!fs::exists(file)) {
      throw Error(
          "it has neither model.safetensors nor {}; transformers' save_pretrained writes them",
          file.filename().string());
    }
  }
  if (file.extension() != ".json") return {file};
  return blaming(fmt::format("its {} is damaged", file.filename().string()),
                 [&] { return files_in_index(file); });
}

void write_weight_files(const fs::path& folder, std::vector<safetensors::NewTensor> tensors,
                        int64_t shard_bytes) {
  std::vector<std::vector<safetensors::NewTensor>> shards;
  int64_t total = 0;
  int64_t room = 0;
  for (safetensors::NewTensor& tensor : tensors) {
    if (shards.empty() || tensor.bytes() > room) {
      shards.emplace_back();
      room = shard_bytes;
    }
    room -= tensor.bytes();
    total += tensor.bytes();
    shards.back().push_back(std::move(tensor));
  }
  if (shards.size() == 1) return safetensors::write(folder / kOnlyFile, std::move(shards[0]));

  nlohmann::json index{{"metadata", {{"total_size", total}}}};
  for (size_t i = 0; i < shards.size(); ++i) {
    const std::string name = fmt::format("model-{:05}-of-{:05}.safetensors", i + 1, shards.size());
    for (const safetensors::NewTensor& tensor : shards[i]) index["weight_map"][tensor.name] = name;
    safetensors::write(folder / name, std::move(shards[i]));
  }
  replace_file(folder / kIndexFile, index.dump(2) + "\n");
}

bool has_first_weight_file(const fs::path& folder) {
  std::error_code unreadable;
  for (const fs::path& file : fs::directory_iterator(folder, unreadable)) {
    const std::string name = file.filename();
    if (name == kOnlyFile || name.starts_with("model-00001-of-")) return true;
  }
  return false;
}

}  // namespace braid::hf
