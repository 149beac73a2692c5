#pragma once

#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "braid/base/error.h"
#include "braid/base/range.h"
#include "braid/base/text.h"
#include "braid/config/ini.h"

// Each reader checks a setting, stores it in `field`, and returns the value's one normal spelling.
// A bad value is an InputError that says what was expected.

namespace braid::config {

/// The numbers from `low` to `high`, with or without each end.
struct Interval {
  enum End : bool { Open, Closed };
  End low_end;
  double low;
  double high;
  End high_end;
};

/// An integer may also be written as 1e6 or 1_000_000.
std::string read_integer(const Setting& setting, int64_t low, int64_t high, int64_t& field);
/// An empty value stays empty.
std::string read_optional_integer(const Setting& setting, int64_t low, int64_t high,
                                  std::optional<int64_t>& field);
std::string read_real(const Setting& setting, const Interval& allowed, double& field);
/// Reads a list of real numbers, which may be empty.
std::string read_reals(const Setting& setting, const Interval& allowed, std::vector<double>& field);
/// Reads MIN,MAX.
std::string read_bounds(const Setting& setting, double& min, double& max);
/// Reads a list of `things` that count from `least`, such as 2, 10-12. The list may be empty.
std::string read_ranges(const Setting& setting, std::string_view things, int64_t least,
                        std::vector<Range>& field);
/// Reads one name without spaces, which may be empty.
std::string read_name(const Setting& setting, std::string& field);
std::string read_names(const Setting& setting, std::vector<std::string>& field);
/// Reads a list of NAME:FACTOR, which may be empty.
std::string read_factors(const Setting& setting, std::string_view example, const Interval& allowed,
                         std::vector<std::pair<std::string, double>>& field);
/// Reads a size such as 4096 or 1.5GiB.
std::string read_bytes(const Setting& setting, int64_t& field);
std::string read_flag(const Setting& setting, bool& field);

/// Makes the path absolute, and expands a leading ~/. An empty value stays empty.
std::string read_path(const Setting& setting, std::filesystem::path& field);
/// Reads a list of paths, each as read_path does, or else kSynthetic alone.
std::string read_sources(const Setting& setting, std::vector<std::string>& field);
constexpr std::string_view kSynthetic = "synthetic";

template <class T>
using Choices = std::vector<std::pair<std::string_view, T>>;

template <class T>
std::string read_choice(const Setting& setting, const Choices<T>& choices, T& field) {
  std::string word = lowercase(unquote(setting.value));
  std::string names;
  for (const auto& [name, value] : choices) {
    if (name == word) {
      field = value;
      return word;
    }
    names += fmt::format("{}{}", names.empty() ? "" : ", ", name);
  }
  throw InputError("expected one of {}", names);
}

}  // namespace braid::config
