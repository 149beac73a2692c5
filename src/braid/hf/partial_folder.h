#pragma once

#include <filesystem>
#include <optional>

#include "braid/base/file.h"

namespace braid::hf {

/// The folder that an export fills, beside its target. It is locked while its process lives, and
/// removed unless it is committed.
class PartialFolder {
 public:
  /// Also removes what killed exports to `target` have left.
  explicit PartialFolder(const std::filesystem::path& target);
  ~PartialFolder();
  PartialFolder(const PartialFolder&) = delete;
  PartialFolder& operator=(const PartialFolder&) = delete;

  /// Write the weights first: a later export knows the folder by them.
  const std::filesystem::path& path() const { return path_; }

  /// Renames the folder to its target.
  void commit();

 private:
  std::filesystem::path target_;
  std::filesystem::path path_;
  std::optional<File> lock_;
};

}  // namespace braid::hf
