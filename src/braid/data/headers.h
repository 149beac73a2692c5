#pragma once

#include <cstring>
#include <functional>
#include <optional>
#include <string>

#include "braid/data/corpus.h"

namespace braid::data {

struct FileBytes {
  std::string name;
  int64_t size = 0;
  /// Must not be asked for bytes beyond `size`.
  std::function<std::string(int64_t offset, int64_t count)> read;

  /// Like `read`, but bytes beyond `size` are an InputError.
  std::string header_at(int64_t offset, int64_t count) const;
  template <class Number>
  Number number_at(int64_t offset) const {
    Number value{};
    std::memcpy(&value, header_at(offset, sizeof(value)).data(), sizeof(value));
    return value;
  }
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

/// Text has no zero byte, and hardly any other control character but spaces and escapes.
bool looks_binary(std::string_view start);

/// Names the kind of container that a file seems to be, where tokens could begin alike. Else empty.
std::string_view likely_container(std::string_view start);

/// Reads a few kilobytes of the file, and of any .idx file beside it. An InputError names the file
/// if the tokens do not reach exactly to its end, or if it is not in `format`.
TokenLayout read_layout(const FileBytes& file, const std::optional<FileBytes>& index,
                        Format format);

}  // namespace braid::data
