#include "braid/data/doubts.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cstring>

#include "braid/base/text.h"

namespace braid::data {
namespace {

constexpr int64_t kJudgedBytes = 4096;

/// JSON lines, or an array of objects. A lone object over many lines is rather a file of settings.
bool holds_json_records(std::string_view text) {
  const auto take = [&](std::string_view blanks, char wanted) {
    const size_t at = text.find_first_not_of(blanks);
    if (at == std::string_view::npos || text[at] != wanted) return false;
    text.remove_prefix(at + 1);
    return true;
  };
  constexpr std::string_view kBlanks = " \t\r\n";
  if (text.starts_with("\xEF\xBB\xBF")) text.remove_prefix(3);
  const bool is_array = take(kBlanks, '[');
  return take(kBlanks, '{') && take(is_array ? kBlanks : " ", '"');
}

/// JSON lines of arrays or strings. Prose may begin so too, so every whole line must fit.
bool holds_json_values(std::string_view text) {
  if (text.starts_with('[') &&
      text.find_first_not_of("[]0123456789, \r\n") == std::string_view::npos)
    return true;
  int lines = 0;
  for (; text.find('\n') != std::string_view::npos; ++lines) {
    std::string_view line = text.substr(0, text.find('\n'));
    text.remove_prefix(line.size() + 1);
    if (line.ends_with('\r')) line.remove_suffix(1);
    const bool is_array = line.starts_with('[') && line.ends_with(']') &&
                          line.find_first_of("\"[{-0123456789", 1) == 1;
    if (!is_array && !(line.starts_with('"') && line.ends_with('"'))) return false;
  }
  return lines > 1;
}

/// A few tokens can lack control characters by chance, so those must also be UTF-8.
bool is_surely_text(std::string_view start) {
  return start.size() >= 32 && !looks_binary(start) &&
         start.find_first_of(" \n") != std::string_view::npos &&
         (start.size() >= 512 || !first_line_not_utf8(start));
}

/// Whether every second token could be the upper half of an id below 2^18.
bool is_twice_as_wide(std::string_view bytes, int64_t width) {
  std::array<uint32_t, 2> most{};
  for (int64_t i = 0; i < std::ssize(bytes) / width; ++i) {
    uint32_t token = 0;
    std::memcpy(&token, bytes.data() + i * width, width);
    most.at(i % 2) = std::max(most.at(i % 2), token);
  }
  if (std::ssize(bytes) < 16 * width) return false;
  return most[1] == 0 ? most[0] > 0 : width == 2 && most[1] < 4 && most[0] > 255;
}

}  // namespace

Doubt doubt_about(const FileBytes& file, const TokenLayout& layout, Format format) {
  const std::string start = file.read(0, std::min(file.size, kJudgedBytes));
  const std::string extension = lowercase(std::filesystem::path(file.name).extension().string());
  const std::string read_as = layout.is_text ? "text" : fmt::format("u{}", 8 * layout.width);
  if (const std::string_view container = likely_container(start); !container.empty())
    return {fmt::format("looks like {}, but is read as {}", container, read_as)};
  if (!layout.is_text && is_surely_text(start)) {
    return {
        fmt::format("is text, but is read as {}; tokenize it, or set data.format to text", read_as),
        true};
  }
  if ((extension == ".u16" || extension == ".u32") && extension.substr(1) != read_as) {
    return {fmt::format("is named as {}, but is read as {}; check data.format", extension.substr(1),
                        read_as)};
  }
  if (layout.is_text) {
    if (looks_binary(start))
      return {"looks like binary data, but is read as text; check data.format"};
    const bool is_json =
        extension == ".jsonl" || holds_json_records(start) || holds_json_values(start);
    if (format != Format::Auto || !is_json) return {};
    return {
        "holds JSON records, whose syntax is read as text too; 'braid tokenize' takes the "
        "text out of JSON lines, and data.format = text keeps the syntax"};
  }
  const int64_t middle = file.size / 16 * 8;
  const std::string sample = start.substr(0, start.size() / 8 * 8) +
                             file.read(middle, std::min(file.size - middle, kJudgedBytes));
  if (!is_twice_as_wide(sample, layout.width)) return {};
  return {fmt::format("is read as {}, but every second token is 0 or nearly; {}", read_as,
                      layout.width == 2 ? "if it holds 32-bit tokens, set data.format to u32"
                                        : "if it holds 64-bit tokens, save it as .npy")};
}

}  // namespace braid::data
