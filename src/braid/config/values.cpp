#include "braid/config/values.h"

#include <fmt/ranges.h>

#include <charconv>
#include <climits>
#include <cmath>
#include <cstdlib>
#include <optional>

#include "braid/base/units.h"

namespace braid::config {
namespace {

namespace fs = std::filesystem;

template <class Number>
std::optional<Number> parse(std::string text) {
  std::erase(text, '_');
  if (text.starts_with('+')) text.erase(0, 1);
  Number value{};
  const char* end = text.data() + text.size();
  const auto result = std::from_chars(text.data(), end, value);
  if (result.ec != std::errc{} || result.ptr != end) return std::nullopt;
  return value;
}

/// No number or name holds a comma, so quotes around the whole list mean nothing.
std::vector<std::string> items_of(const Setting& setting) {
  const std::vector<std::string> items = split_list(setting.value);
  return items.size() == 1 ? split_list(items[0]) : items;
}

fs::path absolute_path(const std::string& text, const fs::path& folder) {
  if (text.size() > PATH_MAX) throw InputError("a path cannot be longer than {} bytes", PATH_MAX);
  const char* home = std::getenv("HOME");
  const fs::path path = text.starts_with("~/") && home != nullptr ? home + text.substr(1) : text;
  fs::path whole;
  for (const fs::path& part : folder / path) {
    // Only the file system knows what lies above a link.
    if (part == ".." && fs::is_directory(whole) && !fs::is_symlink(whole)) {
      whole = whole.parent_path();
    } else if (part != "." && !part.empty()) {
      whole /= part;
    }
  }
  if (whole.string().find_first_of("\r\n") != std::string::npos) {
    throw InputError("a path cannot hold a line break");
  }
  return whole;
}

}  // namespace

std::string read_integer(const Setting& setting, int64_t low, int64_t high, int64_t& field) {
  const std::string text = unquote(setting.value);
  std::optional<int64_t> value = parse<int64_t>(text);
  const double real = parse<double>(text).value_or(NAN);
  // "1.000" is a thousand in much of the world, so only an exponent makes a real number whole.
  const bool has_exponent = text.find_first_of("eE") != std::string::npos;
  if (has_exponent && std::abs(real) < 0x1p53 && real == std::floor(real)) {
    value = static_cast<int64_t>(real);
  }
  if (!value || *value < low || *value > high) {
    throw InputError("expected a whole number from {} to {}", low, high);
  }
  field = *value;
  return std::to_string(field);
}

std::string read_optional_integer(const Setting& setting, int64_t low, int64_t high,
                                  std::optional<int64_t>& field) {
  return unquote(setting.value).empty() ? "" : read_integer(setting, low, high, field.emplace());
}

std::string read_real(const Setting& setting, const Interval& allowed, double& field) {
  const double value = parse<double>(unquote(setting.value)).value_or(NAN);
  const bool above =
      allowed.low_end == Interval::Closed ? value >= allowed.low : value > allowed.low;
  const bool below =
      allowed.high_end == Interval::Closed ? value <= allowed.high : value < allowed.high;
  if (!above || !below) {
    throw InputError("expected a number, written like 0.5 or 1e-3, that is {} {} and {} {}",
                     allowed.low_end == Interval::Closed ? "at least" : "above", allowed.low,
                     allowed.high_end == Interval::Closed ? "at most" : "below", allowed.high);
  }
  field = value;
  return fmt::format("{}", value);
}

std::string read_reals(const Setting& setting, const Interval& allowed,
                       std::vector<double>& field) {
  for (const std::string& item : items_of(setting)) {
    read_real({setting.key, item}, allowed, field.emplace_back());
  }
  return fmt::format("{}", fmt::join(field, ", "));
}

std::string read_bounds(const Setting& setting, double& min, double& max) {
  const std::vector<std::string> items = items_of(setting);
  if (items.size() == 2) {
    min = parse<double>(items[0]).value_or(NAN);
    max = parse<double>(items[1]).value_or(NAN);
    const bool ascending = static_cast<float>(min) < static_cast<float>(max);
    if (ascending || (min == 0 && max == 0)) return fmt::format("{},{}", min, max);
  }
  throw InputError("expected MIN,MAX with MIN below MAX, or 0,0 for none");
}

std::string read_ranges(const Setting& setting, std::string_view things, int64_t least,
                        std::vector<Range>& field) {
  std::vector<std::string> spellings;
  for (const std::string& item : items_of(setting)) {
    const size_t dash = item.find('-');
    const int64_t first = parse<int64_t>(unquote(item.substr(0, dash))).value_or(-1);
    const int64_t last = dash == std::string::npos
                             ? first
                             : parse<int64_t>(unquote(item.substr(dash + 1))).value_or(-1);
    if (first < least || last < first || last == INT64_MAX) {
      throw InputError("expected {}, which count from {}, and ranges of them, such as 2, 10-12",
                       things, least);
    }
    field.push_back({first, last + 1});
    spellings.push_back(first == last ? std::to_string(first) : fmt::format("{}-{}", first, last));
  }
  return fmt::format("{}", fmt::join(spellings, ", "));
}

std::string read_name(const Setting& setting, std::string& field) {
  field = unquote(setting.value);
  if (field.find_first_of(", \t\r\n") != std::string::npos) throw InputError("expected one name");
  return quote(field);
}

std::string read_names(const Setting& setting, std::vector<std::string>& field) {
  field = items_of(setting);
  return join_list(field);
}

std::string read_factors(const Setting& setting, std::string_view example, const Interval& allowed,
                         std::vector<std::pair<std::string, double>>& field) {
  std::vector<std::string> spellings;
  for (const std::string& item : items_of(setting)) {
    const std::vector<std::string> parts = split_text(item, ':');
    if (parts.size() != 2) throw InputError("expected a list such as {}", example);
    auto& [name, factor] = field.emplace_back(unquote(parts[0]), 0);
    spellings.push_back(name + ":" + read_real({setting.key, parts[1]}, allowed, factor));
  }
  return join_list(spellings);
}

std::string read_bytes(const Setting& setting, int64_t& field) {
  std::string text = unquote(setting.value);
  std::erase(text, '_');
  field = parse_bytes(text).value_or(-1);
  if (field < 0) throw InputError("expected a size, such as 500MB or 1.5GiB");
  return std::to_string(field);
}

std::string read_flag(const Setting& setting, bool& field) {
  const Choices<bool> switches{{"true", true}, {"false", false}, {"yes", true}, {"no", false},
                               {"on", true},   {"off", false},   {"1", true},   {"0", false}};
  read_choice(setting, switches, field);
  return field ? "true" : "false";
}

std::string read_path(const Setting& setting, fs::path& field) {
  const std::string text = unquote(setting.value);
  field = text.empty() ? fs::path() : absolute_path(text, setting.folder);
  return quote(field.string());
}

std::string read_sources(const Setting& setting, std::vector<std::string>& field) {
  field = split_list(setting.value);
  for (std::string& item : field) {
    if (item.empty()) throw InputError("the list has an empty entry");
    if (item != kSynthetic) {
      item = absolute_path(item, setting.folder).string();
    } else if (field.size() > 1) {
      throw InputError("{} cannot be mixed with files", kSynthetic);
    }
  }
  return join_list(field);
}

}  // namespace braid::config
