#include "braid/hf/weights.h"

#include <climits>
#include <nlohmann/json.hpp>
#include <set>

#include "braid/base/error.h"
#include "braid/hf/json_file.h"
#include "braid/hf/safetensors.h"

namespace braid::hf {
namespace {

namespace fs = std::filesystem;
using safetensors::StoredTensor;

constexpr std::string_view kBody = "model.";
constexpr std::string_view kHead = "lm_head.weight";
constexpr std::string_view kTable = "embed_tokens.weight";

std::vector<fs::path> files_in_index(const fs::path& index) {
  const nlohmann::json listed = read_object(index);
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

using StoredWeights = std::map<std::string, StoredTensor, std::less<>>;

/// The folder's weights, by Braid's names.
StoredWeights weights_in(const fs::path& folder) {
  StoredWeights weights;
  for (auto& [name, entry] : safetensors::list(weight_files(folder))) {
    if (name.ends_with("rotary_emb.inv_freq")) continue;  // Old files hold RoPE's frequencies.
    const std::string own = name.substr(name.starts_with(kBody) ? kBody.size() : 0);
    if (!weights.emplace(own, std::move(entry)).second)
      throw Error("it has both {} and {}{}", own, kBody, own);
  }
  return weights;
}

}  // namespace

std::vector<fs::path> weight_files(const fs::path& folder) {
  fs::path file = folder / "model.safetensors";
  const nlohmann::json config =
      blaming("its config.json", [&] { return read_object(folder / "config.json"); });
  if (const nlohmann::json& named = field_of(config, "transformers_weights"); !named.is_null()) {
    if (!named.is_string() || named.get<std::string>().size() > NAME_MAX)
      throw Error("its transformers_weights, {}, is no file's name", excerpt(named));
    file = folder / named.get<std::string>();
  } else if (!fs::exists(file)) {
    file += ".index.json";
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

std::string pretrained_name(const std::string& name) {
  return name == kHead ? name : std::string(kBody) + name;
}

bool has_own_head(const fs::path& folder, int64_t vocab, int64_t hidden) {
  StoredWeights weights;
  try {
    weights = weights_in(folder);
  } catch (const std::runtime_error&) {
    return false;  // A plan needs no weights, and loading them reports the fault.
  }
  const auto head = weights.find(kHead);
  const auto table = weights.find(kTable);
  if (head == weights.end() || table == weights.end()) return false;
  const std::vector<int64_t> sizes{vocab, hidden};
  if (head->second.sizes != sizes || table->second.sizes != sizes) return true;
  bool differs = false;
  checkpoint::for_chunks({.boxes = {{{0, vocab}, {0, hidden}}}}, [&](const Box& box, Address) {
    const auto values = [&](const auto& weight) {
      return blaming(pretrained_name(weight->first),
                     [&] { return safetensors::read(weight->second, box); });
    };
    differs = differs || values(head) != values(table);
  });
  return differs;
}

PretrainedWeights::PretrainedWeights(const fs::path& folder,
                                     const std::set<std::string>& wanted) try {
  stored_ = weights_in(folder);
  // A tied model may save its table under either name, or both.
  if (const auto head = stored_.find(kHead);
      head != stored_.end() && !wanted.contains(head->first)) {
    stored_.emplace(kTable, head->second);
    stored_.erase(head);
  }
  for (const std::string& name : wanted) {
    if (!stored_.contains(name)) throw Error("it has no {}", pretrained_name(name));
  }
  for (const auto& [name, entry] : stored_) {
    if (!wanted.contains(name))
      throw Error("Braid's model has no use for its {}", pretrained_name(name));
  }
} catch (const InputError&) {
  throw;
} catch (const std::runtime_error& error) {
  throw InputError("{}: {}", folder.string(), error.what());
}

std::vector<float> PretrainedWeights::read(const std::string& name, const Shape& shape,
                                           const Box& box) const {
  const StoredTensor& entry = stored_.at(name);
  try {
    if (entry.sizes != sizes_of(shape)) {
      throw Error("it has shape {}, and config.json gives {}", describe(entry.sizes),
                  describe(sizes_of(shape)));
    }
    std::vector<float> values = safetensors::read(entry, box);
    if (!checkpoint::are_finite(values)) throw Error("it holds numbers that are not finite");
    return values;
  } catch (const std::runtime_error& error) {
    throw InputError("{} in {}: {}", pretrained_name(name), entry.file, error.what());
  }
}

void load_pretrained(const fs::path& folder, std::span<const checkpoint::Shard> shards,
                     Device& device) {
  const auto name_of = [](const checkpoint::Shard& shard) {
    return shard.path.substr(shard.path.find('/') + 1);
  };
  std::set<std::string> wanted;
  for (const checkpoint::Shard& shard : shards) wanted.insert(name_of(shard));
  const PretrainedWeights weights(folder, wanted);
  for (const checkpoint::Shard& shard : shards) {
    checkpoint::for_chunks(shard, [&](const Box& box, Address address) {
      device.upload(weights.read(name_of(shard), shard.shape, box), address);
    });
  }
}

}  // namespace braid::hf
