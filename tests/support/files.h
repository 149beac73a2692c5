#pragma once

#include <cstdlib>
#include <filesystem>
#include <map>
#include <string>
#include <vector>

namespace braid::test {

namespace fs = std::filesystem;

/// Variables take the place of the build's paths where tests run from a bundle.
inline std::string variable_or(const char* name, const char* otherwise) {
  const char* value = std::getenv(name);
  return value == nullptr ? otherwise : value;
}

inline fs::path source_dir() { return variable_or("BRAID_SOURCE_DIR", BRAID_SOURCE_DIR); }
inline fs::path golden_dir() { return source_dir() / "tests/data/golden"; }

/// A new folder, deleted with this object.
class TempDir {
 public:
  TempDir();
  ~TempDir();
  TempDir(const TempDir&) = delete;
  TempDir& operator=(const TempDir&) = delete;

  const fs::path& path() const { return path_; }
  fs::path operator/(const fs::path& name) const { return path_ / name; }
  /// Makes the file and its folders.
  fs::path write(const fs::path& name, const std::string& content) const;

 private:
  fs::path path_;
};

struct Array {
  std::vector<int64_t> shape;
  std::vector<float> values;

  bool operator==(const Array&) const = default;
};

using Arrays = std::map<std::string, Array>;

/// Every dataset below `group`, by its path from there.
Arrays read_arrays(const fs::path& file, const std::string& group);
/// Empty if the object has no such attribute.
std::vector<double> read_attribute(const fs::path& file, const std::string& object,
                                   const char* name);
/// Each is for an attribute of the root. Writing replaces it.
std::string read_text_attribute(const fs::path& file, const char* name);
void write_text_attribute(const fs::path& file, const char* name, const std::string& text);

}  // namespace braid::test
