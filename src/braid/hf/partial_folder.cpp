#include "braid/hf/partial_folder.h"

#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include "braid/base/error.h"
#include "braid/base/text.h"
#include "braid/hf/weight_files.h"

namespace braid::hf {
namespace {

namespace fs = std::filesystem;

bool try_to_lock(const File& folder) {
  return ::flock(folder.descriptor(), LOCK_EX | LOCK_NB) == 0;
}

/// A folder is renamed to `own` before it is removed. If its export lives on a host whose lock is
/// not seen here, that export then fails, and cannot commit half a folder.
void remove_abandoned(const std::string& prefix, const fs::path& own) {
  std::error_code ignored;
  for (const fs::path& folder : fs::directory_iterator(own.parent_path(), ignored)) {
    const std::string name = folder.string();
    if (!name.starts_with(prefix) || !parse_integer(name.substr(prefix.size()))) continue;
    if (!fs::is_directory(fs::symlink_status(folder, ignored)) || ::access(name.c_str(), R_OK) != 0)
      continue;
    if (!fs::is_empty(folder, ignored) && !has_first_weight_file(folder)) continue;
    const File opened(folder, O_RDONLY | O_DIRECTORY);
    if (!try_to_lock(opened)) continue;
    std::error_code error;
    fs::rename(folder, own, error);
    if (!error) fs::remove_all(own, ignored);
  }
}

}  // namespace

PartialFolder::PartialFolder(const fs::path& target)
    : target_((fs::weakly_canonical(fs::absolute(target)) / "").parent_path()) {
  const std::string prefix = temporary_name(target_).string() + "-";
  path_ = prefix + std::to_string(::getpid());
  remove_abandoned(prefix, path_);
  std::error_code error;
  if (!fs::create_directories(path_, error))
    throw InputError("cannot create {}: {}", path_.string(), error ? error.message() : "it exists");
  try_to_lock(lock_.emplace(path_, O_RDONLY | O_DIRECTORY));
}

PartialFolder::~PartialFolder() {
  std::error_code ignored;
  if (lock_) fs::remove_all(path_, ignored);
}

void PartialFolder::commit() {
  fs::rename(path_, target_);
  lock_.reset();
  if (::access(target_.parent_path().c_str(), R_OK) == 0)
    File(target_.parent_path(), O_RDONLY).sync();
}

}  // namespace braid::hf
