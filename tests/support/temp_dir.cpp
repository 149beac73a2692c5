#include <cstdlib>

#include "braid/base/error.h"
#include "braid/base/file.h"
#include "support/files.h"

namespace braid::test {

TempDir::TempDir() {
  std::string name = fs::temp_directory_path() / "braid-test-XXXXXX";
  if (::mkdtemp(name.data()) == nullptr) throw Error("cannot make {}", name);
  path_ = fs::canonical(name);
}

TempDir::~TempDir() {
  std::error_code ignored;
  fs::remove_all(path_, ignored);
}

fs::path TempDir::write(const fs::path& name, const std::string& content) const {
  fs::create_directories((path_ / name).parent_path());
  replace_file(path_ / name, content);
  return path_ / name;
}

}  // namespace braid::test
