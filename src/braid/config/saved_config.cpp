#include "braid/config/saved_config.h"

#include "braid/base/error.h"
#include "braid/checkpoint/folder.h"
#include "braid/checkpoint/weights.h"
#include "braid/config/initial_model.h"

namespace braid::config {
namespace {

namespace fs = std::filesystem;

/// The keys whose defaults follow others. Every release has spelt out the first few.
constexpr std::array kFollowers{"model.kv_heads", "model.ffn", "train.micro_batch", "optim.min_lr",
                                "optim.decay",    "moe.ffn",   "moe.top_groups"};
constexpr size_t kFollowersOfEveryRelease = 5;

std::string default_of(const std::string& key, const Config& config,
                       const Surroundings& surroundings) {
  const Option& option = *std::ranges::find(options(), key, &Option::key);
  return spelling_of({key, option.derive(config, surroundings)});
}

/// The followers that have their default.
Settings followers_in(const Settings& saved, const Surroundings& surroundings) {
  Settings followers;
  if (!is_written_by_run(saved)) return followers;
  try {
    const Config config = read_options(saved, surroundings);
    for (const char* key : kFollowers) {
      if (saved.contains(key) && config.spellings.at(key) == default_of(key, config, surroundings))
        followers[key] = saved.at(key);
    }
    return followers;
  } catch (const InputError&) {
    return {};  // A bad value is reported later, unless a flag replaces it.
  }
}

}  // namespace

bool is_written_by_run(const Settings& file) {
  return file.contains("run.dir") && file.contains("train.threads") &&
         std::ranges::all_of(std::span(kFollowers).first(kFollowersOfEveryRelease),
                             [&](const char* key) { return file.contains(key); });
}

bool mean_the_same(const Config& config, const std::string& key, const std::string& a,
                   const std::string& b) {
  const auto is_as_default = [&](const std::string& value) {
    if (key == "model.rope_type") return value != "yarn";
    return key == "model.head_dim" &&
           (value == "0" || value == std::to_string(config.model.hidden / config.model.heads));
  };
  return a == b || (is_as_default(a) && is_as_default(b));
}

Settings settings_saved_in(const fs::path& checkpoint) {
  Settings settings;
  for (const Setting& setting : parse_ini(checkpoint::read_config(checkpoint), checkpoint))
    settings[setting.key] = setting;
  return settings;
}

Settings settings_if_readable(const fs::path& path) {
  try {
    return settings_saved_in(checkpoint::find_checkpoint(path));
  } catch (const std::runtime_error&) {
    return {};
  }
}

std::optional<Settings> settings_of_run(const fs::path& dir) {
  const checkpoint::Folder folder = checkpoint::Folder::of_run(dir);
  std::optional<Settings> settings;
  try {
    for (std::vector<int64_t> steps = folder.steps(); !steps.empty(); steps.pop_back()) {
      settings = settings_if_readable(folder.file(steps.back()));
      if (!settings->empty()) break;
    }
    return settings;
  } catch (const std::runtime_error&) {
    return Settings{};
  }
}

Settings settings_of_branch(const Settings& given) {
  const fs::path branch = path_in(given, "train.branch");
  return branch.empty() ? Settings{} : settings_if_readable(branch);
}

Settings spelt_out_defaults(const Settings& file, const std::vector<Setting>& flags,
                            const std::optional<Settings>& resumed,
                            const Surroundings& surroundings) {
  if (flags.empty()) return {};
  Settings defaults = followers_in(file, surroundings);
  const Settings following = resumed ? followers_in(*resumed, surroundings) : defaults;
  std::erase_if(defaults, [&](const auto& entry) {
    return has_key(flags, entry.first) || !following.contains(entry.first);
  });
  return defaults;
}

std::vector<std::string> warnings_about_edits(const Settings& file, const Config& config,
                                              const std::vector<Setting>& flags,
                                              const Surroundings& surroundings) {
  std::vector<std::string> warnings;
  if (config.train.branch.empty() || !is_written_by_run(file)) return warnings;
  for (const auto& [key, was] :
       followers_in(settings_if_readable(config.train.branch), surroundings)) {
    const std::string fitting = default_of(key, config, surroundings);
    if (has_key(flags, key) || !file.contains(key) || ignores(config, key) ||
        config.spellings.at(key) != was.value || fitting == was.value)
      continue;
    warnings.push_back(
        fmt::format("{} was the default for train.branch; for this run the default is {}",
                    file.at(key).quoted(), fitting));
  }
  return warnings;
}

std::vector<std::string> changes_of_model(const Config& config,
                                          const std::vector<Setting>& branch) {
  std::vector<std::string> warnings;
  for (const Option& option : options()) {
    const std::string& key = option.key;
    if (!defines_model(key) || ignores(config, key)) continue;
    // A key that is newer than the checkpoint had its default.
    const auto saved = std::ranges::find(branch, key, &Setting::key);
    if (saved == branch.end() && option.derive) continue;
    const std::string was = saved == branch.end() ? option.fallback : saved->value;
    if (mean_the_same(config, key, was, config.spellings.at(key))) continue;
    warnings.push_back(fmt::format(
        "{} was {} in train.branch and is now {}, so its weights compute something else", key, was,
        config.spellings.at(key)));
  }
  return warnings;
}

}  // namespace braid::config
