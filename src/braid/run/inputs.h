#pragma once

#include <vector>

#include "braid/run/manifest.h"

// The files that a run computes from, and digests of all their bytes.

namespace braid::run {

/// Whether the key names data or weights.
bool is_input(std::string_view key);

/// The files behind the value of such a key. Synthetic data has none.
std::vector<std::filesystem::path> input_files(const std::string& key, const std::string& value);

class InputDigests {
 public:
  /// With `cache`, a file is read again only if its path, inode, size or times have changed.
  explicit InputDigests(std::filesystem::path cache = {});

  /// From now on, an input that would take long to read counts by those attributes instead.
  void skip_large_inputs() { skips_large_ = true; }

  /// Any fault is an InputError.
  const std::string& of(const std::string& key, const std::string& value);

  /// The values whose files are no longer as `of` found them.
  std::vector<std::string> changed();

  void save_cache() const;

 private:
  std::string digest(const std::string& key, const std::string& value);

  std::filesystem::path cache_;
  bool skips_large_ = false;
  std::map<uint64_t, uint64_t> by_stamp_;
  std::map<std::pair<std::string, std::string>, std::string> by_setting_;
};

}  // namespace braid::run
