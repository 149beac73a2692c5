#include "braid/checkpoint/folder.h"

#include <fmt/format.h>

#include <algorithm>
#include <charconv>

#include "braid/base/error.h"
#include "braid/base/file.h"

namespace braid::checkpoint {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kPrefix = "step-";

/// The number after the prefix, or 0. Callers compare the whole name with the one for that step.
int64_t step_in(const fs::path& path) {
  const std::string name = path.filename().string();
  int64_t step = 0;
  if (name.starts_with(kPrefix)) {
    std::from_chars(name.data() + kPrefix.size(), name.data() + name.size(), step);
  }
  return step;
}

}  // namespace

fs::path Folder::file(int64_t step) const {
  return path_ / fmt::format("{}{:08}.h5", kPrefix, step);
}

std::vector<int64_t> Folder::steps() const {
  std::vector<int64_t> found;
  if (!fs::exists(path_)) return found;
  for (const fs::path& entry : fs::directory_iterator(path_)) {
    if (entry == file(step_in(entry))) found.push_back(step_in(entry));
  }
  std::sort(found.begin(), found.end());
  return found;
}

void Folder::prune(int64_t keep, int64_t keep_every, const std::vector<int64_t>& spared) const {
  const std::vector<int64_t> all = steps();
  for (int64_t i = 0; keep > 0 && i < std::ssize(all) - keep; ++i) {
    if (std::ranges::count(spared, all[i]) > 0) continue;
    if (keep_every == 0 || all[i] % keep_every != 0) fs::remove(file(all[i]));
  }
  for (const fs::path& entry : fs::directory_iterator(path_)) {
    // MPI-IO's own files have longer names.
    if (entry.string().starts_with(temporary_name(file(step_in(entry))).string()))
      fs::remove_all(entry);
  }
}

fs::path find_checkpoint(const fs::path& path) {
  if (!fs::is_directory(path)) return path;
  for (const Folder& folder : {Folder::of_run(path), Folder(path)}) {
    if (const std::vector<int64_t> steps = folder.steps(); !steps.empty())
      return folder.file(steps.back());
  }
  throw InputError("{} is a folder that holds no checkpoint", path.string());
}

}  // namespace braid::checkpoint
