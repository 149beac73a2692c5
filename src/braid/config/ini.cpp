#include "braid/config/ini.h"

#include <algorithm>
#include <map>

#include "braid/base/error.h"
#include "braid/base/text.h"

namespace braid::config {
namespace {

constexpr std::string_view kSpaces = " \t\r";
constexpr size_t kNowhere = std::string_view::npos;

/// Each key repeats its section's name, and is compared with every known key.
std::string_view checked_name(std::string_view name) {
  constexpr size_t kMostBytes = 255;
  if (name.size() <= kMostBytes) return name;
  throw InputError("the name {:.20}... is longer than {} bytes", name, kMostBytes);
}

bool is_quote(char c) { return c == '"' || c == '\''; }

/// Where the quote that opens at `open` closes.
size_t closing_quote(std::string_view text, size_t open) {
  for (size_t i = open + 1; i < text.size(); ++i) {
    if (text[i] != text[open]) continue;
    if (i + 1 == text.size() || text[i + 1] != text[open]) return i;
    ++i;
  }
  throw InputError("the quote in {} is never closed", text);
}

/// The first index outside quotes for which `stops` holds, or the size. Only a quote at the start
/// of an item counts, so that the apostrophe in a file's name is just a letter.
template <class Stops>
size_t find_unquoted(std::string_view text, const Stops& stops) {
  bool at_item_start = true;
  for (size_t i = 0; i < text.size(); ++i) {
    if (stops(i)) return i;
    if (at_item_start && is_quote(text[i])) i = closing_quote(text, i);
    if (kSpaces.find(text[i]) == kNowhere) at_item_start = text[i] == ',';
  }
  return text.size();
}

std::string_view without_comment(std::string_view text) {
  return trim(text.substr(0, find_unquoted(text, [&](size_t i) {
                            return (text[i] == '#' || text[i] == ';') &&
                                   (i == 0 || kSpaces.find(text[i - 1]) != kNowhere);
                          })));
}

std::string parse_heading(std::string_view line) {
  const size_t close = line.find(']');
  if (close == kNowhere || !without_comment(line.substr(close + 1)).empty())
    throw InputError("expected [section] alone on its line, not {}", line);
  return std::string(checked_name(trim(line.substr(1, close - 1))));
}

void parse_setting(std::string_view line, Setting& setting) {
  const size_t equals = line.find_first_of("=:");
  if (equals == kNowhere || equals == 0) throw InputError("expected key = value, not {}", line);
  setting.key = lowercase(checked_name(trim(line.substr(0, equals))));
  setting.value = without_comment(line.substr(equals + 1));
}

std::string whole_key(const IniSection& section, const Setting& setting) {
  std::string name = lowercase(section.name);
  if (const size_t space = name.find_first_of(kSpaces);
      name.substr(0, space) == "source" && space != kNowhere)
    name = fmt::format("source.{}", trim(std::string_view(name).substr(space)));
  return name.empty() ? setting.key : name + "." + setting.key;
}

}  // namespace

bool has_key(const std::vector<Setting>& settings, std::string_view key) {
  return std::any_of(settings.begin(), settings.end(),
                     [&](const Setting& s) { return s.key == key; });
}

std::vector<IniSection> parse_sections(std::string_view text, const std::filesystem::path& file) {
  constexpr std::string_view kByteOrderMark = "\xEF\xBB\xBF";
  if (text.starts_with(kByteOrderMark)) text.remove_prefix(kByteOrderMark.size());

  std::vector<IniSection> sections(1);
  std::map<std::string, std::string> origins;  // By key.
  for (int number = 1; !text.empty(); ++number) {
    const size_t end = std::min(text.find_first_of("\r\n"), text.size());
    const std::string_view line = trim(text.substr(0, end));
    text.remove_prefix(std::min(end + (text.substr(end, 2) == "\r\n" ? 2 : 1), text.size()));
    if (line.empty() || line.starts_with('#') || line.starts_with(';')) continue;

    Setting setting{.origin = fmt::format("{}:{}", file.string(), number),
                    .folder = std::filesystem::absolute(file).parent_path()};
    blaming(setting.origin, [&] {
      if (line.starts_with('[')) return sections.push_back({parse_heading(line), setting.origin});
      parse_setting(line, setting);
      const std::string key = whole_key(sections.back(), setting);
      if (const auto [first, is_new] = origins.emplace(key, setting.origin); !is_new)
        throw InputError("{} is already set at {}; keep one of the two", key, first->second);
      sections.back().settings.push_back(setting);
    });
  }
  return sections;
}

std::vector<Setting> parse_ini(std::string_view text, const std::filesystem::path& file) {
  std::vector<Setting> settings;
  for (const IniSection& section : parse_sections(text, file)) {
    for (const Setting& setting : section.settings)
      settings.emplace_back(setting).key = whole_key(section, setting);
  }
  return settings;
}

std::string unquote(std::string_view value) {
  value = trim(value);
  if (value.empty() || !is_quote(value[0])) return std::string(value);
  if (closing_quote(value, 0) + 1 != value.size()) {
    throw InputError("something follows the closing quote in {}", value);
  }
  std::string text;
  for (size_t i = 1; i + 1 < value.size(); i += value[i] == value[0] ? 2 : 1) text += value[i];
  return text;
}

std::string quote(std::string_view text) {
  if (text.find_first_of(" \t,#;\"'") == kNowhere) return std::string(text);
  std::string quoted = "\"";
  for (const char c : text) quoted.append(c == '"' ? 2 : 1, c);
  return quoted + '"';
}

std::vector<std::string_view> split_at_commas(std::string_view value) {
  std::vector<std::string_view> items;
  while (value.find_first_not_of(kSpaces) != kNowhere) {
    const size_t comma = find_unquoted(value, [&](size_t i) { return value[i] == ','; });
    items.push_back(value.substr(0, comma));
    value.remove_prefix(std::min(comma + 1, value.size()));
  }
  return items;
}

std::vector<std::string> split_list(std::string_view value) {
  std::vector<std::string> items;
  for (const std::string_view item : split_at_commas(value)) items.push_back(unquote(item));
  return items;
}

std::string join_list(const std::vector<std::string>& items) {
  std::string list;
  for (size_t i = 0; i < items.size(); ++i) list += (i > 0 ? ", " : "") + quote(items[i]);
  return list;
}

}  // namespace braid::config
