#include "braid/config/tokenizers.h"

#include <set>

#include "braid/base/error.h"
#include "braid/checkpoint/folder.h"
#include "braid/config/saved_config.h"
#include "braid/config/values.h"
#include "braid/data/find_files.h"
#include "braid/hf/config_json.h"
#include "braid/hf/vocabulary.h"

namespace braid::config {
namespace {

namespace fs = std::filesystem;

struct DataTokenizers {
  std::map<fs::path, std::string> keys;  ///< By folder.
  std::vector<std::string> faults;       ///< Of the entries whose files cannot be found.
};

DataTokenizers tokenizers_of_training(const Settings& settings, const fs::path& run_dir) {
  DataTokenizers found;
  for (const auto& [key, setting] : settings) {
    if (!names_data(key) || !key.ends_with(".train")) continue;
    for (const std::string& entry : split_list(spelling_of(setting))) {
      if (entry == kSynthetic) continue;
      try {
        for (const data::FoundFile& file : data::find_files({entry}, run_dir)) {
          if (file.tokenized) found.keys.emplace(file.tokenized->path, key);
        }
      } catch (const std::runtime_error& error) {
        found.faults.push_back(fmt::format("{}: {}", key, error.what()));
      }
    }
  }
  std::erase_if(found.keys, [](const auto& entry) { return !hf::has_tokenizer(entry.first); });
  return found;
}

/// The folder and size of the largest tokenizer, and among equals of one with a chat template.
std::pair<fs::path, int64_t> largest_of(const DataTokenizers& tokenizers) {
  fs::path largest;
  std::pair<int64_t, bool> most{-1, false};
  for (const auto& entry : tokenizers.keys) {
    const hf::Vocabulary vocabulary =
        blaming(entry.second, [&] { return hf::read_vocabulary(entry.first); });
    const std::pair merit{vocabulary.size(), !vocabulary.chat_template.empty()};
    if (merit > most) std::tie(largest, most) = std::tie(entry.first, merit);
  }
  return {largest, most.first};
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

void adopt_tokenizer_size(Settings& given, const fs::path& run_dir,
                          std::vector<std::string>& warnings) {
  if (given.contains("model.vocab")) return;
  DataTokenizers tokenizers = tokenizers_of_training(given, run_dir);
  const fs::path named = path_in(given, "data.tokenizer");
  if (!named.empty()) {
    const fs::path kept = tokenizer_in_run(run_dir);
    tokenizers.keys[!hf::has_tokenizer(named) && hf::has_tokenizer(kept) ? kept : named] =
        "data.tokenizer";
  } else if (!tokenizers.faults.empty()) {
    warnings.push_back(
        tokenizers.faults.front() +
        ". If it is to hold tokens, give model.vocab, whose default may be too small");
  }
  const auto [folder, size] = largest_of(tokenizers);
  // A tokenizer in a form that Braid cannot read has no size.
  if (size > 0) {
    given["model.vocab"] = {"model.vocab", std::to_string(size),
                            "the tokenizer of " + folder.string()};
  }
}

fs::path tokenizer_of_model(const fs::path& model) {
  for (const fs::path& ancestor : lineage_of(model)) {
    if (hf::is_pretrained(ancestor)) return hf::has_tokenizer(ancestor) ? ancestor : "";
    Settings saved = settings_if_readable(ancestor);
    if (saved.empty()) break;
    const fs::path folder =
        fs::absolute(checkpoint::find_checkpoint(ancestor)).lexically_normal().parent_path();
    const fs::path run = folder.parent_path();
    if (folder == checkpoint::Folder::of_run(run).path() &&
        hf::has_tokenizer(tokenizer_in_run(run)))
      return tokenizer_in_run(run);
    if (fs::path named = path_in(saved, "data.tokenizer"); hf::has_tokenizer(named)) return named;
    const DataTokenizers of_data = tokenizers_of_training(saved, path_in(saved, "run.dir"));
    if (!of_data.keys.empty()) return largest_of(of_data).first;
  }
  return {};
}

fs::path pretrained_ancestor(const fs::path& checkpoint) {
  const fs::path first = lineage_of(checkpoint).back();
  std::error_code unreadable;
  return hf::is_pretrained(first) || !fs::exists(first, unreadable) ? first : "";
}

}  // namespace braid::config
