#include "braid/tools/sweep/earlier_rows.h"

#include "braid/config/initial_model.h"
#include "braid/tools/sweep/identity.h"

namespace braid::sweep {
namespace {

namespace fs = std::filesystem;
using Keys = std::vector<std::string>;

struct Entry {
  run::Row row;
  const SweepRun* run = nullptr;  ///< Null for an earlier row.
  std::optional<Config> started;  ///< What an earlier row's run was started with.
  run::Values inputs;             ///< The digests of that run's files, if they are known.
  bool is_new = false;            ///< No earlier row had the run's folder.
};

bool has(const Keys& keys, const std::string& key) {
  return std::find(keys.begin(), keys.end(), key) != keys.end();
}

std::string cell_of(const run::Row& row, const std::string& key) {
  if (key == "ranks") return std::to_string(row.ranks);
  return row.cells.contains(key) ? row.cells.at(key) : "";
}

std::optional<Config> started_config(const fs::path& run_dir) try {
  const fs::path file = run_dir / run::Manifest::kLaunched;
  const std::string text = config::read_config_text(file);
  Config config = config::resolve_saved(text, file);
  for (const Setting& setting : config::parse_ini(text, file)) {
    if (run::is_input(setting.key)) config.spellings[setting.key] = setting.value;
  }
  return config;
} catch (const InputError&) {
  return std::nullopt;
}

/// Adds the cells that the entry lacks, where its config is known.
void complete(Entry& entry, Keys columns) {
  std::erase_if(columns, [&](const std::string& key) { return entry.row.cells.contains(key); });
  if (entry.started) fill_cells(entry.row, *entry.started, columns);
  if (entry.run != nullptr && !entry.run->config.spellings.empty())
    fill_cells(entry.row, entry.run->config, columns);
}

/// Whether the run computes with other settings than an earlier one did, its files aside.
bool has_other_settings(const SweepRun& run, const Config& was) {
  return std::ranges::any_of(run.config.spellings, [&](const auto& entry) {
    const auto& [key, value] = entry;
    return was.spelling(key) != value && !is_circumstance(key) && !follows_machine(key) &&
           !run::is_input(key) && !ignores(run.config, key);
  });
}

/// Finds the grid's rows by their point and by their values for some keys.
class RowIndex {
 public:
  explicit RowIndex(const std::vector<Entry>& entries) : entries_(entries) {
    for (size_t i = 0; i < entries.size(); ++i) by_point_[entries[i].row.point].push_back(i);
  }

  std::optional<size_t> find(const run::Row& row, const Keys& keys) {
    const auto [place, is_new] = by_values_.try_emplace({row.point, keys});
    if (is_new) {
      for (const size_t i : by_point_[row.point])
        place->second.emplace(values_of(entries_[i].row, keys), i);
    }
    const auto found = place->second.find(values_of(row, keys));
    return found == place->second.end() ? std::nullopt : std::optional(found->second);
  }

 private:
  static std::string values_of(const run::Row& row, const Keys& keys) {
    std::string values = cell_of(row, "ranks");
    for (const std::string& key : keys) values.append("\n").append(cell_of(row, key));
    return values;
  }

  const std::vector<Entry>& entries_;
  std::map<std::string, std::vector<size_t>> by_point_;
  std::map<std::pair<std::string, Keys>, std::map<std::string, size_t>> by_values_;
};

/// The earlier rows that stay, and the grid's in the places of those that do not, or at the end.
std::vector<Entry> interleave(const Grid& grid, const run::Manifest& earlier, const Keys& columns) {
  std::vector<Entry> fresh, all;
  std::map<std::string, std::map<std::string, size_t>> by_folder;  // And by point.
  for (const SweepRun& run : grid.runs) {
    if (run.row.error.empty()) by_folder[run.row.folder][run.row.point] = fresh.size();
    complete(fresh.emplace_back(Entry{.row = run.row, .run = &run, .is_new = true}), columns);
  }
  RowIndex index(fresh);
  std::vector<bool> is_placed(fresh.size());
  const auto place = [&](size_t i, const run::Row& was) {
    if (is_placed[i]) return;
    is_placed[i] = true;
    Entry& entry = all.emplace_back(fresh[i]);
    entry.is_new = was.folder != entry.row.folder;
    for (const auto& [key, typed] : was.listed) {
      if (cell_of(was, key) == cell_of(entry.row, key)) entry.row.listed.emplace(key, typed);
    }
  };
  std::set<std::pair<std::string, std::string>> had;  // Folders, each with a point.
  for (const run::Row& row : earlier.rows) had.emplace(row.folder, row.point);
  std::map<std::string, run::Values> first_cells;  // By folder.
  for (const run::Row& row : earlier.rows) {
    Entry entry{row};
    const bool differs = first_cells.try_emplace(row.folder, row.cells).first->second != row.cells;
    const auto same = by_folder.find(row.folder);
    if (same != by_folder.end() && same->second.contains(row.point)) {
      place(same->second.at(row.point), row);
      continue;
    }
    bool stays = true, is_released = false;
    if (row.error.empty()) {
      const fs::path dir = grid.dir / row.folder;
      const bool is_renamed =
          same != by_folder.end() && !had.contains({row.folder, same->second.begin()->first});
      const std::optional<run::Identity> identity = run::find_identity(dir);
      // The first release gave one folder to runs that differ.
      const bool is_doubtful = !identity && (same != by_folder.end() || differs);
      stays = fs::exists(dir) && !is_renamed && !is_doubtful;
      if (stays) entry.started = started_config(dir);
      is_released = !identity && entry.started;
      if (identity) entry.inputs = identity->inputs;
      complete(entry, columns);
    }
    Keys known = columns;
    std::erase_if(
        known, [&](const std::string& key) { return !entry.started && !row.cells.contains(key); });
    const std::optional<size_t> successor = index.find(entry.row, known);
    // The first release may have made other settings of the same sweep file.
    const bool is_outdated = is_released && successor && fresh[*successor].row.error.empty() &&
                             has_other_settings(*fresh[*successor].run, *entry.started);
    // A run may be impossible only for now, as while its data is away, so it displaces no results.
    if (stays && (is_outdated || grid.outdated.contains(row.folder))) {
      entry.row.point += row.point.empty() ? "earlier" : ", earlier";
    } else if (successor && (!entry.started || fresh[*successor].row.error.empty())) {
      place(*successor, row);
      continue;
    }
    if (stays) all.push_back(std::move(entry));
  }
  for (size_t i = 0; i < fresh.size(); ++i) {
    if (!is_placed[i]) all.push_back(std::move(fresh[i]));
  }
  return all;
}

/// Whether an earlier run differs from `now` in a key, and not just because it does in another.
bool differs_in(const config::Option& option, const Entry& was, const SweepRun& now,
                const Grid& grid, const Keys& columns) {
  const std::string& key = option.key;
  const Config& config = *was.started;
  if (was.inputs.contains(key) && now.identity.inputs.contains(key))
    return was.inputs.at(key) != now.identity.inputs.at(key);
  if (key == "train.global_batch" && grid.is_weak) {
    return config.train.global_batch * now.row.ranks !=
           now.config.train.global_batch * was.row.ranks;
  }
  const bool is_adopted = config::defines_model(key) && has(columns, "train.init") &&
                          !grid.outdated.contains(was.row.folder);
  return config.spelling(key) != now.config.spellings.at(key) && !is_circumstance(key) &&
         !follows_machine(key) && !is_adopted && !ignores(config, key) &&
         !ignores(now.config, key) &&
         !(is_default(config, option) && is_default(now.config, option));
}

/// Gives the earlier rows cells that show how their runs differ from the grid's.
void show_differences(std::vector<Entry>& entries, const Grid& grid, Keys& columns) {
  std::map<std::string, const SweepRun*> by_point;
  std::map<std::pair<std::string, std::string>, std::string> digests;  // By key and value.
  for (const SweepRun& run : grid.runs) {
    if (!run.row.error.empty()) continue;
    by_point.emplace(run.row.point, &run);
    for (const auto& [key, digest] : run.identity.inputs)
      digests[{key, run.config.spellings.at(key)}] = digest;
  }
  for (const Entry& entry : entries) {
    if (!entry.started || by_point.empty()) continue;
    const auto own = by_point.find(entry.row.point);
    const SweepRun& now = *(own == by_point.end() ? by_point.begin() : own)->second;
    for (const config::Option& option : config::options_of(now.config)) {
      if (!has(columns, option.key) && differs_in(option, entry, now, grid, columns))
        columns.push_back(option.key);
    }
  }
  for (Entry& entry : entries) {
    complete(entry, columns);
    for (const auto& [key, digest] : entry.inputs) {
      const auto now = digests.find({key, cell_of(entry.row, key)});
      if (now == digests.end() || now->second == digest) continue;
      entry.row.cells[key] += fmt::format(" (as it was, {:.6})", digest);
      entry.row.listed.erase(key);
    }
  }
}

/// Lists the keys that tell a point's rows apart, so that their names do.
void list_differences(std::vector<Entry>& entries, Keys keys, bool is_weak) {
  keys.emplace_back("ranks");
  std::map<std::string, std::vector<Entry*>> by_point;
  for (Entry& entry : entries) by_point[entry.row.point].push_back(&entry);
  for (const auto& [point, rows] : by_point) {
    const auto any = [&rows = rows](const auto& holds) {
      return std::any_of(rows.begin(), rows.end(), holds);
    };
    const bool is_mixed = any([](const Entry* entry) { return entry->is_new; }) &&
                          any([](const Entry* entry) { return entry->run == nullptr; });
    for (const std::string& key : keys) {
      std::set<std::string> values;
      for (const Entry* entry : rows) {
        if (key == "ranks" || entry->row.cells.contains(key))
          values.insert(cell_of(entry->row, key));
      }
      const bool is_listed =
          any([&](const Entry* entry) { return entry->row.listed.contains(key); });
      const bool follows_ranks = is_weak && key == "train.global_batch";
      if (values.size() < 2 || (!is_listed && (!is_mixed || follows_ranks))) continue;
      for (Entry* entry : rows) {
        if (key == "ranks" || entry->row.cells.contains(key))
          entry->row.listed.emplace(key, cell_of(entry->row, key));
      }
    }
  }
}

}  // namespace

run::Manifest with_earlier_rows(const Grid& grid, const run::Manifest& earlier) {
  run::Manifest manifest{grid.title, earlier.columns};
  for (const std::string& key : grid.columns) {
    if (!has(manifest.columns, key)) manifest.columns.push_back(key);
  }
  std::vector<Entry> entries = interleave(grid, earlier, manifest.columns);
  if (entries.size() == grid.runs.size()) return grid.manifest();
  show_differences(entries, grid, manifest.columns);
  list_differences(entries, manifest.columns, grid.is_weak);
  for (Entry& entry : entries) manifest.rows.push_back(std::move(entry.row));
  return manifest;
}

}  // namespace braid::sweep
