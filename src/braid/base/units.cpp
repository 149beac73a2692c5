#include "braid/base/units.h"

#include <fmt/format.h>

#include <array>
#include <charconv>
#include <cmath>

#include "braid/base/text.h"

namespace braid {
namespace {

std::string scaled(double value, double step, const std::array<const char*, 5>& suffixes) {
  size_t power = 0;
  for (; value >= step && power + 1 < suffixes.size(); ++power) value /= step;
  return fmt::format("{:.{}f}{}", value, power == 0 ? 0 : 1, suffixes[power]);
}

}  // namespace

std::optional<int64_t> parse_bytes(std::string_view text) {
  double value = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  const std::string unit = lowercase(trim(text.substr(end - text.data())));
  if (!unit.empty() && unit != "b") {
    const size_t power = std::string_view("kmgt").find(unit[0]);
    const std::string rest = unit.substr(1);
    if (power == std::string_view::npos || (!rest.empty() && rest != "ib" && rest != "b"))
      return std::nullopt;
    value *= std::pow(rest == "b" ? 1000 : 1024, power + 1);
  } else if (value != std::floor(value)) {
    return std::nullopt;
  }
  if (error != std::errc{} || std::isnan(value) || value < 0 || value >= 0x1p62)
    return std::nullopt;
  return std::llround(value);
}

std::string format_bytes(int64_t bytes) {
  return scaled(static_cast<double>(bytes), 1024, {" B", " KiB", " MiB", " GiB", " TiB"});
}

std::string format_count(double count) { return scaled(count, 1000, {"", "k", "M", "B", "T"}); }

std::string format_duration(double seconds) {
  const int64_t whole = std::llround(seconds);
  if (whole < 3600) return fmt::format("{}:{:02}", whole / 60, whole % 60);
  return fmt::format("{}:{:02}:{:02}", whole / 3600, whole / 60 % 60, whole % 60);
}

}  // namespace braid
