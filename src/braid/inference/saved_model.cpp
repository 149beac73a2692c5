#include "braid/inference/saved_model.h"

#include "braid/base/error.h"
#include "braid/base/log.h"
#include "braid/checkpoint/folder.h"
#include "braid/cluster/affinity.h"
#include "braid/config/tokenizers.h"
#include "braid/hf/config_json.h"
#include "braid/model/weight_list.h"
#include "braid/train/data_changes.h"
#include "braid/train/tokenizer_choice.h"

namespace braid::inference {
namespace {

namespace fs = std::filesystem;

std::vector<Setting> changes_for(const std::vector<Setting>& flags) {
  std::vector<Setting> changes{{"train.threads", std::to_string(cluster::threads_when_shared(1))},
                               {"train.micro_batch", ""},
                               {"train.device", ""},
                               {"comm.backend", ""},
                               {"data.tokenizer", ""}};
  for (const Setting& flag : flags) {
    const bool is_about_weights = flag.key.starts_with("model.") || flag.key.starts_with("mla.") ||
                                  flag.key.starts_with("moe.");
    if (is_about_weights && flag.key != "model.dtype" && !flag.key.starts_with("model.rope_"))
      throw InputError("{} cannot be changed, since the checkpoint's weights are for its own",
                       flag.key);
    if (flag.key != "train.init") {
      changes.push_back(flag);
    } else if (!flag.value.empty()) {
      log_to_stderr();
      log_warning("train.init is ignored, since the model is the checkpoint's");
    }
  }
  return changes;
}

Config pretrained_config(const fs::path& folder, const std::vector<Setting>& changes,
                         int64_t longest) {
  const fs::path origin = folder / "config.json";
  std::vector<std::string> warnings;
  hf::KeyValues values = hf::read_pretrained_model(folder, warnings);
  values.insert({{"model.residual", "plain"},
                 {"data.train", "synthetic"},
                 {"data.seq_len", std::to_string(std::min(hf::context_length(folder), longest))}});
  for (const std::string& warning : warnings) log_warning(warning);
  std::vector<Setting> settings;
  for (const auto& [key, value] : values) settings.push_back({key, value, origin.string()});
  return config::resolve(settings, changes, {origin});
}

}  // namespace

SavedModel::SavedModel(const fs::path& path, const std::vector<Setting>& flags, int64_t longest) {
  if (hf::is_pretrained(path)) {
    config = pretrained_config(path, changes_for(flags), longest);
    std::set<std::string> names;
    for (const model::WeightInfo& weight : model::list_weights(config.model))
      names.insert(weight.name);
    pretrained_.emplace(path, names);
  } else {
    checkpoint.emplace(checkpoint::find_checkpoint(path));
    config =
        config::resolve_saved(checkpoint->header().config, checkpoint->path(), changes_for(flags));
  }
  tokenizer = train::agree_on_tokenizer(
                  config, {},
                  {"the model", config::tokenizer_of_model(checkpoint ? checkpoint->path() : path)})
                  .folder;
}

std::vector<float> SavedModel::read(const std::string& name, const Shape& shape) const {
  if (checkpoint) return checkpoint->read(name, shape);
  return pretrained_->read(name, shape, {{0, rows_of(shape)}, {0, columns_of(shape)}});
}

data::Content SavedModel::content_learnt() const {
  if (checkpoint) return train::content_learnt(*checkpoint);
  if (!tokenizer.empty()) return data::Content::Tokens;
  return config.model.vocab <= 256 ? data::Content::Bytes : data::Content::Unknown;
}

bool SavedModel::tokenizes_text() const {
  if (tokenizer.empty() || config.data.format == data::Format::Text) return false;
  return !config.data.tokenizer.empty() || content_learnt() != data::Content::Text;
}

}  // namespace braid::inference
