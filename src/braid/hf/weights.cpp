#include "braid/hf/weights.h"

#include "braid/base/error.h"
#include "braid/base/text.h"
#include "braid/hf/json_file.h"
#include "braid/hf/model_types.h"

namespace braid::hf {
namespace {

namespace fs = std::filesystem;
using safetensors::StoredTensor;

constexpr std::string_view kBody = "model.";
constexpr std::string_view kHead = "lm_head.weight";
constexpr std::string_view kTable = "embed_tokens.weight";

using StoredWeights = std::map<std::string, StoredTensor, std::less<>>;

/// Lists the matrices of a layer's experts, which transformers keeps as [experts, rows, columns].
/// The rows of each expert are those of the `parts`, one after another.
void split_experts(const std::string& name, const StoredTensor& all,
                   const std::vector<std::string>& parts, StoredWeights& weights) {
  const auto most = static_cast<int64_t>(safetensors::kMostTensors);
  if (all.sizes.size() != 3 || all.sizes[0] < 1 || all.sizes[0] > most ||
      all.sizes[1] % std::ssize(parts) != 0)
    throw Error("its {} has shape {}, which no experts have", name, describe(all.sizes));
  const int64_t matrices = all.sizes[0] * std::ssize(parts);
  if (weights.size() + matrices > safetensors::kMostTensors)
    throw Error("it has more than {} matrices", safetensors::kMostTensors);
  if (all.bytes.size() % matrices != 0)
    throw Error("the size in bytes of its {} does not match its shape", name);
  const int64_t bytes = all.bytes.size() / matrices;
  for (int64_t i = 0; i < matrices; ++i) {
    const std::string own = fmt::format("{}.{}.{}.weight", name.substr(0, name.rfind('.')),
                                        i / std::ssize(parts), parts[i % parts.size()]);
    const StoredTensor matrix{all.file,
                              all.dtype,
                              {all.sizes[1] / std::ssize(parts), all.sizes[2]},
                              Range{0, bytes}.shifted(all.bytes.begin + i * bytes)};
    if (!weights.emplace(own, matrix).second) throw Error("it has both {} and {}", name, own);
  }
}

/// Whether the weight's layer is one of those for multi-token prediction, which follow the model's.
bool predicts_further_tokens(std::string_view name, const nlohmann::json& config) {
  constexpr std::string_view kLayers = "layers.";
  if (!name.starts_with(kLayers)) return false;
  name.remove_prefix(kLayers.size());
  const auto number = [&](const char* field, const nlohmann::json& fallback) {
    const nlohmann::json& value = field_of(config, field);
    return (value.is_number() ? value : fallback).get<double>();
  };
  const auto layer =
      static_cast<double>(parse_integer(name.substr(0, name.find('.'))).value_or(-1));
  const double first = number("num_hidden_layers", type_of(config).fields.at("num_hidden_layers"));
  return layer >= first && layer < first + number("num_nextn_predict_layers", 1);
}

struct Contents {
  const ModelType* type = nullptr;
  StoredWeights weights;  ///< By Braid's names.
  bool has_prediction_layers = false;
};

Contents contents_of(const fs::path& folder) {
  const std::vector<fs::path> files = weight_files(folder);
  const nlohmann::json config = read_object(folder / "config.json");
  Contents contents{&type_of(config)};
  for (auto& [name, entry] : safetensors::list(files)) {
    const std::string own = name.substr(name.starts_with(kBody) ? kBody.size() : 0);
    if (own.ends_with("rotary_emb.inv_freq")) continue;  // Old files hold RoPE's frequencies.
    if (entry.bytes.empty() && own.find(".shared_experts.") != std::string::npos) continue;
    if (contents.type->has_prediction_layers && predicts_further_tokens(own, config)) {
      contents.has_prediction_layers = true;
    } else if (own.ends_with(".experts.gate_up_proj")) {
      split_experts(own, entry, {"gate_proj", "up_proj"}, contents.weights);
    } else if (own.ends_with(".experts.down_proj")) {
      split_experts(own, entry, {"down_proj"}, contents.weights);
    } else if (!contents.weights.emplace(own, std::move(entry)).second) {
      throw Error("it has {} twice, under different names", own);
    }
  }
  return contents;
}

/// A plan needs no weights, and loading them reports any fault.
Contents contents_if_readable(const fs::path& folder) {
  try {
    return contents_of(folder);
  } catch (const std::runtime_error&) {
    return {};
  }
}

}  // namespace

std::string pretrained_name(const std::string& name) {
  return name == kHead ? name : std::string(kBody) + name;
}

bool is_router_bias(std::string_view name) { return name.ends_with(".e_score_correction_bias"); }

bool holds_prediction_layers(const fs::path& folder) {
  return contents_if_readable(folder).has_prediction_layers;
}

bool has_own_head(const fs::path& folder, int64_t vocab, int64_t hidden) {
  const StoredWeights weights = contents_if_readable(folder).weights;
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
  Contents contents = contents_of(folder);
  stored_ = std::move(contents.weights);
  // A tied model may save its table under either name, or both.
  if (const auto head = stored_.find(kHead);
      head != stored_.end() && !wanted.contains(head->first)) {
    stored_.emplace(kTable, head->second);
    stored_.erase(head);
  }
  for (const std::string& name : wanted) {
    if (is_router_bias(name) && !contents.type->has_router_bias) {
      zeros_.insert(name);
    } else if (!stored_.contains(name)) {
      throw Error("it has no {}", pretrained_name(name));
    }
  }
  for (const auto& [name, entry] : stored_) {
    if (!wanted.contains(name) || zeros_.contains(name))
      throw Error("Braid's model has no use for its {}", pretrained_name(name));
  }
} catch (const InputError&) {
  throw;
} catch (const std::runtime_error& error) {
  throw InputError("{}: {}", folder.string(), error.what());
}

std::vector<float> PretrainedWeights::read(const std::string& name, const Shape& shape,
                                           const Box& box) const {
  if (zeros_.contains(name)) return std::vector<float>(box.size());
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
