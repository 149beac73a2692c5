#pragma once

#include <filesystem>
#include <vector>

namespace braid::checkpoint {

/// A folder of checkpoints, named by their steps.
class Folder {
 public:
  explicit Folder(std::filesystem::path path) : path_(std::move(path)) {}

  const std::filesystem::path& path() const { return path_; }
  std::filesystem::path file(int64_t step) const;

  /// The steps that have a whole file, ascending.
  std::vector<int64_t> steps() const;

  /// Deletes all but the newest `keep`, or none if that is 0, and whatever a killed save has left.
  void prune(int64_t keep) const;

 private:
  std::filesystem::path path_;
};

}  // namespace braid::checkpoint
