#include "braid/data/find_files.h"

#include <fnmatch.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <map>
#include <optional>
#include <set>
#include <utility>

#include "braid/base/error.h"

namespace braid::data {
namespace {

namespace fs = std::filesystem;

using Paths = std::vector<std::string>;
using Inode = std::pair<dev_t, ino_t>;

std::optional<Inode> folder_at(const std::string& path) {
  struct stat status {};
  if (::stat(path.c_str(), &status) != 0 || !S_ISDIR(status.st_mode)) return std::nullopt;
  return Inode{status.st_dev, status.st_ino};
}

std::string inside(const std::string& folder, const std::string& name) {
  return folder.empty() || folder.ends_with('/') ? folder + name : folder + '/' + name;
}

bool is_cache(const std::string& path) {
  constexpr std::array kNames{"*_indexmap_*.npy",     "*_doc_idx.npy",
                              "*_sample_idx.npy",     "*_shuffle_idx.npy",
                              "*Dataset-*_index.npy", "*Dataset-*description.txt"};
  const std::string name = path.substr(path.rfind('/') + 1);
  const bool is_in_cache = fs::path(path).parent_path().filename() == "index-cache";
  return (is_in_cache && (name.ends_with(".dsc") || name.ends_with("_index.npy"))) ||
         std::any_of(kNames.begin(), kNames.end(),
                     [&](const char* pattern) { return ::fnmatch(pattern, name.c_str(), 0) == 0; });
}

class Finder {
 public:
  Finder(const fs::path& output, Take take) : take_(take) {
    if (const std::optional<Inode> folder = folder_at(output)) skipped_.insert(*folder);
  }

  void add(const std::string& entry, std::vector<FoundFile>& found) {
    ++names_;
    const std::string index = entry + ".idx";
    const bool exists = fs::exists(entry);
    bool is_named = exists && !fs::is_directory(entry);
    Paths files;
    if (exists) collect(entry, files);
    // Megatron makes a folder at the prefix, for its cache.
    const bool has_only_caches =
        !is_named && take_ == Take::Data &&
        std::all_of(files.begin(), files.end(), [&](const std::string& file) {
          return is_cache(file) || file.starts_with(inside(entry, "cache/"));
        });
    if ((!exists || has_only_caches) && fs::exists(index)) {
      is_named = true;
      files.clear();
      collect(index, files);
    } else if (!exists) {
      for (const std::string& match : matches(entry)) collect(match, files);
    }
    if (!is_named) {
      std::erase_if(files, [&](const std::string& file) {
        return tokenized_at(fs::path(file).parent_path()) && !tokenized_with(file);
      });
    }
    if (files.empty()) throw InputError("{} holds no files, hidden ones and run.dir aside", entry);
    std::sort(files.begin(), files.end());
    files.erase(std::unique(files.begin(), files.end()), files.end());
    for (const std::string& file : files)
      found.push_back({file, is_named, is_cache(file), tokenized_with(file)});
  }

 private:
  /// The cost of visiting a path, where comparing a name with a pattern costs 1.
  static constexpr int64_t kVisit = 64;

  /// Keeps the work linear in the number of names. Links between folders can give exponentially
  /// many paths to a few files.
  void spend(int64_t cost, const std::string& path) {
    spent_ += cost;
    if (spent_ <= kVisit * (50'000 + 16 * names_)) return;
    throw InputError(
        "links or entries lead to the same files over and over, as at {}; name each folder once, "
        "by a path without links",
        path);
  }

  const std::shared_ptr<const TokenizedFolder>& tokenized_at(const fs::path& folder) {
    const auto [entry, is_new] = tokenized_.try_emplace(folder.string());
    if (is_new) entry->second = read_tokenized_folder(folder);
    return entry->second;
  }

  /// The tokenized folder of which `file` is a shard, or null.
  std::shared_ptr<const TokenizedFolder> tokenized_with(const fs::path& file) {
    const auto& folder = tokenized_at(file.parent_path());
    return folder && folder->shards.contains(file.filename()) ? folder : nullptr;
  }

  const Paths& names_in(const std::string& path, Inode folder) {
    if (!listings_.contains(folder)) {
      Paths names;
      std::error_code error;
      for (const fs::path& child : fs::directory_iterator(path, error))
        names.push_back(child.filename());
      if (error) throw InputError("cannot list {}: {}", path, error.message());
      std::sort(names.begin(), names.end());
      names_ += std::ssize(names);
      listings_[folder] = std::move(names);
    }
    return listings_[folder];
  }

  /// Adds what `pattern` matches in one folder. Like a shell, it passes over a closed folder.
  void match(const std::string& folder, const std::string& pattern, Paths& matched) {
    const std::string path = folder.empty() ? "." : folder;
    const std::optional<Inode> inode = folder_at(path);
    if (!inode) return;
    const std::string start = pattern.substr(0, pattern.find_first_of("*?[\\"));
    if (start == pattern) {
      struct stat status {};
      if (::lstat(inside(folder, pattern).c_str(), &status) == 0)
        spend(kVisit, matched.emplace_back(inside(folder, pattern)));
    } else if (::access(path.c_str(), R_OK) == 0) {
      const Paths& names = names_in(path, *inode);
      for (auto name = std::lower_bound(names.begin(), names.end(), start);
           name != names.end() && name->starts_with(start); ++name) {
        spend(1, path);
        if (::fnmatch(pattern.c_str(), name->c_str(), FNM_PERIOD) == 0)
          spend(kVisit, matched.emplace_back(inside(folder, *name)));
      }
    }
  }

  /// Leading folders that exist as written are no patterns, whatever their names hold.
  Paths matches(const fs::path& entry) {
    Paths paths{""};
    auto part = entry.begin();
    for (; part != entry.end() && folder_at(inside(paths[0], *part)); ++part)
      paths[0] = inside(paths[0], *part);
    for (; part != entry.end(); ++part) {
      for (const std::string& folder : std::exchange(paths, {})) match(folder, *part, paths);
    }
    if (!paths.empty()) return paths;
    const bool is_glob = entry.string().find_first_of("*?[") != std::string::npos;
    throw InputError("{} {}", entry.string(), is_glob ? "matches no file" : "does not exist");
  }

  void collect(const std::string& path, Paths& files) {
    spend(kVisit, path);
    struct stat status {};
    if (::stat(path.c_str(), &status) != 0)
      throw InputError("cannot open {}: {}", path, std::generic_category().message(errno));
    if (S_ISDIR(status.st_mode)) {
      const Inode folder{status.st_dev, status.st_ino};
      if (!skipped_.insert(folder).second) return;
      if (const auto tokenized = tokenized_at(path)) {
        names_ += std::ssize(tokenized->shards);
        for (const auto& shard : tokenized->shards) collect(inside(path, shard.first), files);
      } else {
        for (const std::string& name : names_in(path, folder)) {
          if (!name.starts_with('.')) collect(inside(path, name), files);
        }
      }
      skipped_.erase(folder);
    } else if (!S_ISREG(status.st_mode)) {
      throw InputError("{} is neither a regular file nor a folder", path);
    } else if (fs::path(path).extension() == ".idx") {
      files.push_back(fs::path(path).replace_extension(".bin"));
      if (!fs::exists(files.back())) throw InputError("{} has no .bin beside it", path);
    } else if (!path.ends_with(".mask") || !fs::exists(fs::path(path).replace_extension(".idx"))) {
      files.push_back(path);
    }
  }

  Take take_;
  std::set<Inode> skipped_;  // The output, and the folders being searched, which a link may name.
  std::map<Inode, Paths> listings_;
  std::map<std::string, std::shared_ptr<const TokenizedFolder>> tokenized_;  // By folder.
  int64_t names_ = 0;  // Of the entries, and in `listings_`.
  int64_t spent_ = 0;
};

}  // namespace

std::vector<FoundFile> find_files(const std::vector<std::string>& entries, const fs::path& output,
                                  Take take) {
  Finder finder(output, take);
  std::vector<FoundFile> found;
  for (const std::string& entry : entries) finder.add(entry, found);
  return found;
}

}  // namespace braid::data
