#include "braid/config/tokenizers.h"

#include <set>

#include "braid/base/error.h"
#include "braid/checkpoint/folder.h"
#include "braid/config/saved_config.h"
#include "braid/data/tokenized_folder.h"
#include "braid/hf/config_json.h"
#include "braid/hf/vocabulary.h"

namespace braid::config {
namespace {

namespace fs = std::filesystem;

/// data.tokenizer, or else the first tokenized folder of the training data.
Setting tokenizer_in(const Settings& settings) {
  if (const fs::path given = path_in(settings, "data.tokenizer"); !given.empty())
    return {"data.tokenizer", given, settings.at("data.tokenizer").origin};
  for (const auto& [key, setting] : settings) {
    if (!names_data(key) || !key.ends_with(".train")) continue;
    for (const std::string& entry : split_list(spelling_of(setting))) {
      const fs::path folder = data::find_tokenized_folder(entry);
      if (hf::has_tokenizer(folder)) return {key, folder, setting.origin};
    }
  }
  return {};
}

/// `model`, what it began from, what that began from, and so on. The last may be gone.
std::vector<fs::path> lineage_of(fs::path model) {
  std::vector<fs::path> lineage;
  for (std::set<fs::path> seen; !model.empty() && seen.insert(model).second;) {
    lineage.push_back(model);
    if (hf::is_pretrained(model)) break;
    const Settings saved = settings_if_readable(model);
    const fs::path branch = path_in(saved, "train.branch");
    const bool has_parent = !settings_of_branch(saved).empty() && !seen.contains(branch);
    model = has_parent ? branch : path_in(saved, "train.init");
  }
  return lineage;
}

}  // namespace

void adopt_tokenizer_size(Settings& given) {
  if (given.contains("model.vocab")) return;
  const Setting tokenizer = tokenizer_in(given);
  if (tokenizer.value.empty()) return;
  const int64_t size =
      blaming(tokenizer.key, [&] { return hf::read_vocabulary(tokenizer.value).size(); });
  if (size == 0) return;  // It is in a form that Braid cannot read.
  given["model.vocab"] = {"model.vocab", std::to_string(size),
                          "the tokenizer of " + tokenizer.value};
}

fs::path tokenizer_of_model(const fs::path& model) {
  for (const fs::path& ancestor : lineage_of(model)) {
    if (hf::is_pretrained(ancestor)) return hf::has_tokenizer(ancestor) ? ancestor : "";
    const Settings saved = settings_if_readable(ancestor);
    if (saved.empty()) break;
    const fs::path folder =
        fs::absolute(checkpoint::find_checkpoint(ancestor)).lexically_normal().parent_path();
    const fs::path run = folder.parent_path();
    if (folder == checkpoint::Folder::of_run(run).path() &&
        hf::has_tokenizer(tokenizer_in_run(run)))
      return tokenizer_in_run(run);
    if (const Setting own = tokenizer_in(saved); hf::has_tokenizer(own.value)) return own.value;
  }
  return {};
}

fs::path pretrained_ancestor(const fs::path& checkpoint) {
  const fs::path first = lineage_of(checkpoint).back();
  std::error_code unreadable;
  return hf::is_pretrained(first) || !fs::exists(first, unreadable) ? first : "";
}

}  // namespace braid::config
