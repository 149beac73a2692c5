#include "braid/data/find_files.h"

#include <glob.h>

#include <algorithm>
#include <memory>

#include "braid/base/error.h"

namespace braid::data {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kWildcards = "*?[";

/// Escapes the leading folders that exist as written, whose names may hold wildcards by chance.
std::string glob_pattern(const fs::path& entry) {
  fs::path folder = entry.parent_path();
  while (folder.has_relative_path() && !fs::exists(folder)) folder = folder.parent_path();
  std::string pattern;
  for (const char c : folder.string()) {
    if (c == '\\' || kWildcards.find(c) != std::string_view::npos) pattern += '\\';
    pattern += c;
  }
  return pattern + entry.string().substr(folder.string().size());
}

std::vector<std::string> matches(const std::string& entry) {
  if (fs::exists(entry)) return {entry};
  if (fs::exists(entry + ".idx")) return {entry + ".idx"};
  glob_t found{};
  const std::unique_ptr<glob_t, void (*)(glob_t*)> release(&found, ::globfree);
  if (::glob(glob_pattern(entry).c_str(), GLOB_NOSORT, nullptr, &found) != 0) {
    const bool is_glob = entry.find_first_of(kWildcards) != std::string::npos;
    throw InputError("{} {}", entry, is_glob ? "matches no file" : "does not exist");
  }
  return {found.gl_pathv, found.gl_pathv + found.gl_pathc};
}

/// `skipped` holds the output folder, and the folders above `path`, to which a link may lead back.
void collect(const fs::path& path, std::vector<fs::path> skipped, std::vector<std::string>& files) {
  if (path.extension() == ".idx" && fs::is_regular_file(path)) {
    files.push_back(fs::path(path).replace_extension(".bin").string());
    if (!fs::exists(files.back())) throw InputError("{} has no .bin beside it", path.string());
  } else if (fs::is_regular_file(path)) {
    files.push_back(path.string());
  } else if (fs::is_directory(path)) {
    if (std::count(skipped.begin(), skipped.end(), fs::canonical(path)) > 0) return;
    skipped.push_back(fs::canonical(path));
    for (const fs::directory_entry& child : fs::directory_iterator(path)) {
      if (!child.path().filename().string().starts_with('.')) collect(child.path(), skipped, files);
    }
  } else {
    throw InputError("{} is neither a regular file nor a folder", path.string());
  }
}

}  // namespace

std::vector<fs::path> find_files(const std::vector<std::string>& entries, const fs::path& output) {
  std::vector<fs::path> all;
  for (const std::string& entry : entries) {
    std::vector<std::string> files;
    for (const std::string& match : matches(entry))
      collect(match, {fs::weakly_canonical(output)}, files);
    if (files.empty()) throw InputError("{} holds no files, hidden ones and run.dir aside", entry);
    std::sort(files.begin(), files.end());
    files.erase(std::unique(files.begin(), files.end()), files.end());
    all.insert(all.end(), files.begin(), files.end());
  }
  return all;
}

}  // namespace braid::data
