#pragma once

#include <functional>
#include <optional>
#include <string>

#include "braid/data/corpus.h"

namespace braid::data {

/// A file's bytes.
struct Source {
  std::filesystem::path path;
  int64_t size = 0;
  /// Only within `size`.
  std::function<std::string(int64_t offset, int64_t count)> read;
};

/// Where a file's tokens lie, and what kind of integer they are.
struct TokenLayout {
  int64_t offset = 0;
  int64_t count = 0;
  int64_t width = 1;
  bool is_signed = false;
  bool is_big_endian = false;
  bool is_text = false;
};

/// From a few kilobytes of the file, and of the .idx file beside it, if there is one. The tokens
/// reach exactly to the file's end. If they do not, or if it is anything but `format`, an
/// InputError names it.
TokenLayout read_layout(const Source& file, const std::optional<Source>& index, Format format);

}  // namespace braid::data
