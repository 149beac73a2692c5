#include "braid/tools/status/display.h"

#include <fmt/chrono.h>
#include <fmt/ranges.h>

#include <boost/locale/utf.hpp>
#include <nlohmann/json.hpp>

#include "braid/base/text.h"
#include "braid/base/units.h"

namespace braid::status {
namespace {

using Json = nlohmann::ordered_json;

std::map<State, int64_t> count_states(const Overview& overview) {
  std::map<State, int64_t> counts;
  for (const Standing& run : overview.runs) ++counts[run.state];
  return counts;
}

/// The local time after so many seconds, with its date if that is a day or more away.
std::string time_in(double seconds) {
  constexpr double kDay = 86400, kMostSeconds = 1e11;
  const std::time_t end =
      std::time(nullptr) + static_cast<std::time_t>(std::clamp(seconds, 0.0, kMostSeconds));
  return fmt::format(fmt::runtime(seconds < kDay ? "{:%H:%M}" : "{:%F %H:%M}"),
                     fmt::localtime(end));
}

std::string summary_of(const Overview& overview, const Job& sweep) {
  std::vector<std::string> counts;
  for (const auto& [state, count] : count_states(overview))
    counts.push_back(fmt::format("{} {}", count, name_of(state)));
  std::string text = fmt::format("{}", fmt::join(counts, ", "));
  if (sweep.life != Life::None) {
    text += fmt::format("; the sweep is {}{}", sweep.life == Life::Alive ? "" : "suspended, as ",
                        sweep.lock.holder);
  }
  if (!overview.may_go_on()) return text + "; no job is at work";
  if (overview.seconds_left == 0) return text;
  const std::string left = format_duration(overview.seconds_left);
  if (overview.without_estimate == 0)
    return fmt::format("{}; about {} left, until {}", text, left, time_in(overview.seconds_left));
  return fmt::format("{}; at least {} left, with no estimate for {}", text, left,
                     counted(overview.without_estimate, "run"));
}

template <class Value>
Json or_null(const std::optional<Value>& value) {
  return value ? Json(*value) : Json();
}

std::string ascii_line(const Json& json) {
  return json.dump(-1, ' ', /*ensure_ascii=*/true, Json::error_handler_t::replace);
}

}  // namespace

std::vector<std::string> as_table(const Overview& overview) {
  size_t width = 3;
  for (const Standing& run : overview.runs) width = std::max(width, run.name.size());
  std::vector<std::string> lines;
  const auto add = [&](const std::string& name, const auto&... cells) {
    const std::string line = fmt::format(
        "{1:{0}}  {2:10}  {3:>13}  {4:>7}  {5:>10}  {6:>8}  {7:>10}  {8:>8}  {9:5}  {10}", width,
        printable(name), cells...);
    lines.push_back(printable(trim(line)));
  };
  const auto shown = [](const auto& value, std::string_view format) {
    return value ? fmt::format(fmt::runtime(format), *value) : "";
  };
  add("run", "state", "step", "loss", "valid loss", "tokens/s", "checkpoint", "left", "ends", "");
  for (const Standing& run : overview.runs) {
    const LastSteps& last = run.last;
    const std::optional<double> left = run.seconds_left();
    add(run.name, name_of(run.state),
        run.steps || last.step > 0 ? std::to_string(last.step) + shown(run.steps, "/{}") : "",
        shown(last.loss, "{:.4f}"), shown(last.valid_loss, "{:.4f}"),
        last.tokens_per_s ? format_count(*last.tokens_per_s) : "", shown(run.checkpoint, "{}"),
        left ? format_duration(*left) : "", left ? time_in(*left) : "", run.detail);
  }
  if (overview.sweep) lines.push_back(printable(summary_of(overview, *overview.sweep)));
  return lines;
}

std::vector<std::string> as_json(const Overview& overview) {
  std::vector<std::string> lines;
  lines.reserve(overview.runs.size() + 1);
  for (const Standing& run : overview.runs) {
    lines.push_back(ascii_line({{"run", run.name},
                                {"folder", run.dir.string()},
                                {"state", name_of(run.state)},
                                {"alive", run.is_alive},
                                {"step", run.last.step},
                                {"steps", or_null(run.steps)},
                                {"loss", or_null(run.last.loss)},
                                {"valid_loss", or_null(run.last.valid_loss)},
                                {"valid_step", or_null(run.last.valid_step)},
                                {"tokens_per_s", or_null(run.last.tokens_per_s)},
                                {"checkpoint_step", or_null(run.checkpoint)},
                                {"seconds_left", or_null(run.seconds_left())},
                                {"detail", run.detail}}));
  }
  if (!overview.sweep) return lines;
  Json states = Json::object();
  for (const auto& [state, count] : count_states(overview))
    states[std::string(name_of(state))] = count;
  lines.push_back(ascii_line({{"sweep", overview.dir.string()},
                              {"alive", overview.is_alive()},
                              {"states", states},
                              {"seconds_left", overview.seconds_left},
                              {"runs_without_estimate", overview.without_estimate}}));
  return lines;
}

std::string printable(std::string_view text) {
  namespace utf = boost::locale::utf;
  std::string shown;
  for (const char* next = text.begin(); next != text.end();) {
    const char* const begin = next;
    const utf::code_point code = utf::utf_traits<char>::decode(next, text.end());
    const bool is_broken = code == utf::illegal || code == utf::incomplete;
    if (is_broken) next = begin + 1;
    const bool is_control = code < 0x20 || (code >= 0x7F && code < 0xA0);
    shown += is_broken || is_control ? "\uFFFD" : std::string_view(begin, next);
  }
  return shown;
}

}  // namespace braid::status
