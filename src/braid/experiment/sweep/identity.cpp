#include "braid/experiment/sweep/identity.h"

#include <fmt/format.h>

#include <set>

#include "braid/base/random.h"
#include "braid/train/options.h"

namespace braid::experiment {
namespace {

namespace fs = std::filesystem;

bool is_circumstance(const std::string& key) {
  const std::set<std::string> keys{"train.stop_after", "train.max_minutes", "comm.timeout",
                                   "comm.failover_timeout", "memory.poison"};
  return key.starts_with("checkpoint.") || key.starts_with("run.") || keys.contains(key);
}

/// The last two parts of each path, so that a project may move.
std::string ends_of(const std::string& paths) {
  std::string ends;
  for (const fs::path path : train::split_list(paths))
    ends += (path.parent_path().filename() / path.filename()).string() + "\n";
  return ends;
}

}  // namespace

Identity identify(const SweepRun& run, const std::vector<train::Setting>& given,
                  uint64_t data_fingerprint) {
  std::set<std::string> keys{"train.global_batch"};  // Weak scaling gives it.
  for (const train::Setting& setting : given) keys.insert(setting.key);
  keys.erase(run.config.train.tokens > 0 ? "train.steps" : "train.tokens");
  Identity identity{{{"ranks", std::to_string(run.row.ranks)}}};
  for (const train::Option& option : train::options()) {
    const std::string& key = option.key;
    std::string value = run.config.spellings.at(key);
    if (!keys.contains(key) || value == option.fallback || ignores(run.config, key)) continue;
    if (key == "data.train") value = std::to_string(data_fingerprint);
    if (key == "data.valid" || option.on_resume == train::OnResume::Movable) value = ends_of(value);
    (is_circumstance(key) ? identity.circumstances : identity.essence)[key] = value;
  }
  for (const auto& [option, value] : run.slurm) identity.circumstances["slurm." + option] = value;
  return identity;
}

std::vector<std::string> tags_of(const std::vector<Identity>& identities) {
  std::map<Values, std::set<Values>> variants;
  for (const Identity& identity : identities)
    variants[identity.essence].insert(identity.circumstances);
  std::vector<std::string> tags;
  for (const Identity& identity : identities) {
    Values counted = identity.essence;
    for (const auto& own : identity.circumstances) {
      for (const Values& other : variants[identity.essence]) {
        if (!other.contains(own.first) || other.at(own.first) != own.second) counted.insert(own);
      }
    }
    uint64_t sum = 0;
    for (const auto& [key, value] : counted) sum = hash(hash(sum, key), value);
    tags.push_back(fmt::format("{:010x}", sum >> 24U));
  }
  return tags;
}

FolderNames::FolderNames(const fs::path& sweep_dir) {
  std::error_code absent;
  for (const fs::path& folder : fs::directory_iterator(sweep_dir / "runs", absent)) {
    const std::string name = folder.filename().string();
    by_tag_[name.substr(name.rfind('-') + 1)] = name;
  }
}

std::string FolderNames::folder(const std::string& name, const std::string& tag) {
  constexpr size_t kMostCharacters = 100;
  std::string safe;
  for (const char c : name.substr(0, kMostCharacters) + " ") {
    const bool is_safe = std::isalnum(static_cast<unsigned char>(c)) != 0 ||
                         (!safe.empty() && (c == '.' || c == '_' || c == '='));
    if (is_safe) safe += c;
    if (!is_safe && !safe.empty() && safe.back() != '-') safe += '-';
  }
  return "runs/" + by_tag_.emplace(tag, safe + tag).first->second;
}

}  // namespace braid::experiment
