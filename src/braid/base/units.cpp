#include "braid/base/units.h"

#include <fmt/format.h>

#include <array>
#include <cmath>

namespace braid {
namespace {

std::string scaled(double value, double step, const std::array<const char*, 5>& suffixes) {
  size_t power = 0;
  for (; value >= step && power + 1 < suffixes.size(); ++power) value /= step;
  return fmt::format("{:.{}f}{}", value, power == 0 ? 0 : 1, suffixes[power]);
}

}  // namespace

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
