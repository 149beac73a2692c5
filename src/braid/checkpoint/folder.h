#pragma once

#include <filesystem>
#include <vector>

namespace braid::checkpoint {

/// A folder of checkpoints, named by their steps.
class Folder {
 public:
  explicit Folder(std::filesystem::path path) : path_(std::move(path)) {}

  static Folder of_run(const std::filesystem::path& dir) { return Folder(dir / "checkpoints"); }

  const std::filesystem::path& path() const { return path_; }
  std::filesystem::path file(int64_t step) const;

  /// The steps that have a whole file, ascending.
  std::vector<int64_t> steps() const;

  /// Deletes whatever a killed save has left. Unless `keep` is 0, it also deletes all checkpoints
  /// but the newest `keep`, those at multiples of `keep_every`, and those of the steps `spared`.
  void prune(int64_t keep, int64_t keep_every, const std::vector<int64_t>& spared) const;

 private:
  std::filesystem::path path_;
};

/// `path` itself, or the newest checkpoint if it is a folder of checkpoints or a run's folder.
std::filesystem::path find_checkpoint(const std::filesystem::path& path);

}  // namespace braid::checkpoint
