#pragma once

#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

namespace braid::config {

/// One value for one key, as the user wrote it.
struct Setting {
  std::string key;               ///< Such as "model.layers".
  std::string value;             ///< With its quotes, without its comment.
  std::string origin;            ///< For messages, such as "small.ini:3".
  std::filesystem::path folder;  ///< Where relative paths in the value start.

  /// How a message about the setting begins.
  std::string quoted() const { return origin + ": " + key + " = " + value; }
};

bool has_key(const std::vector<Setting>& settings, std::string_view key);

/// Reads INI text that came from `file`. Names are not case-sensitive. `#` and `;` start a comment
/// at the start of a line or after a space, outside quotes. Bad syntax and a repeated key are
/// InputErrors that name the line. The keys of [source NAME] begin with "source.NAME.".
std::vector<Setting> parse_ini(std::string_view text, const std::filesystem::path& file);

struct IniSection {
  std::string name;               ///< As written. Empty for the lines before the first heading.
  std::string origin;             ///< The place of the heading, for messages.
  std::vector<Setting> settings;  ///< The keys lack the section's name.
};

/// Reads INI text as parse_ini does, but by sections, empty ones included.
std::vector<IniSection> parse_sections(std::string_view text, const std::filesystem::path& file);

/// `value` without the single or double quotes around it, if it has them. Inside, a doubled quote
/// stands for one.
std::string unquote(std::string_view value);
/// The inverse of unquote: `text`, in quotes if it would not read back otherwise.
std::string quote(std::string_view text);
/// What lies between the commas of `value` that are outside quotes.
std::vector<std::string_view> split_at_commas(std::string_view value);
/// The items of split_at_commas, each unquoted.
std::vector<std::string> split_list(std::string_view value);
/// The inverse of split_list.
std::string join_list(const std::vector<std::string>& items);

}  // namespace braid::config

namespace braid {
using config::Setting;
}  // namespace braid
