#include "braid/telemetry/progress.h"

#include <fcntl.h>
#include <fmt/ranges.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <fstream>

#include "braid/base/log.h"
#include "braid/base/units.h"

namespace braid::telemetry {
namespace {

namespace fs = std::filesystem;

constexpr double kSecondsBetweenBars = 0.1;
constexpr double kSecondsBetweenLines = 30;
constexpr int64_t kLinesInARun = 10;  // A run logs at least this many lines.

fs::path output_of(const std::string& process) {
  std::error_code unreadable;
  return fs::read_symlink("/proc/" + process + "/fd/1", unreadable);
}

std::string parent_of(const std::string& process) {
  std::ifstream status("/proc/" + process + "/status");
  std::string word;
  while (status >> word && word != "PPid:") {
  }
  return status >> word ? word : "0";
}

/// mpirun gives each rank a pseudo-terminal, even when its own output goes to a file. So this finds
/// mpirun's output: mpirun is the nearest ancestor whose output differs from this process's.
fs::path final_output() {
  fs::path own = output_of("self");
  if (std::getenv("OMPI_COMM_WORLD_SIZE") == nullptr) return own;
  std::string process = parent_of("self");
  while (process != "0" && output_of(process) == own) process = parent_of(process);
  return output_of(process);
}

/// The width of the terminal where standard output ends up, if it ends up in one.
std::optional<int> terminal_columns() {
  constexpr int kUsualColumns = 80;
  const char* kind = std::getenv("TERM");
  if (::isatty(STDOUT_FILENO) == 0 || (kind != nullptr && std::string(kind) == "dumb")) return {};
  const std::string output = final_output().string();
  if (!output.starts_with("/dev/pts/") && !output.starts_with("/dev/tty")) return {};
  winsize size{};
  if (const int terminal = ::open(output.c_str(), O_WRONLY | O_NOCTTY); terminal >= 0) {
    ::ioctl(terminal, TIOCGWINSZ, &size);
    ::close(terminal);
  }
  return size.ws_col > 0 ? size.ws_col : kUsualColumns;
}

void print(std::string_view text) {
  std::fwrite(text.data(), 1, text.size(), stdout);
  std::fflush(stdout);
}

}  // namespace

std::string describe(const Validation& validation) {
  std::vector<std::string> sources;
  sources.reserve(validation.source_losses.size());
  for (const auto& [name, loss] : validation.source_losses)
    sources.push_back(fmt::format("{} {:.4f}", name, loss));
  const std::string mean = fmt::format("valid loss {:.4f}", validation.loss);
  return sources.empty() ? mean : fmt::format("{} ({})", mean, fmt::join(sources, ", "));
}

Progress::Progress(int64_t done, int64_t last, int64_t steps)
    : done_(done),
      last_(last),
      steps_(steps),
      columns_(terminal_columns()),
      started_at_(now_seconds()),
      line_at_(started_at_) {}

void Progress::show(const Metrics& metrics) {
  const double now = now_seconds();
  const int64_t step = metrics.step;
  const bool is_early = step <= done_ + 2;  // The first step is slow, and must not linger.
  rate_ = is_early ? metrics.tokens_per_s : 0.9 * rate_ + 0.1 * metrics.tokens_per_s;
  const double left =
      (now - started_at_) * static_cast<double>(last_ - step) / static_cast<double>(step - done_);
  const std::vector<double>& loads = metrics.result.expert_loads.most;
  const std::string load =
      loads.empty() ? "" : fmt::format("  max load {:.2f}", std::ranges::max(loads));
  const std::string text = fmt::format("step {:{}}/{}  loss {:.4f}{}  {} tokens/s  {} left", step,
                                       std::to_string(steps_).size(), steps_, metrics.result.loss,
                                       load, format_count(rate_), format_duration(left));
  const std::string update = fmt::format("  lr {:.3g}  grad norm {:.3g}",
                                         metrics.result.learning_rate, metrics.result.grad_norm);

  const bool is_milestone =
      step == done_ + 1 || step == last_ || step % ceil_div(steps_, kLinesInARun) == 0;
  if (metrics.validation) {
    say(fmt::format("{}  {}{}", text, describe(*metrics.validation), update));
  } else if (is_milestone || (!columns_ && now - line_at_ >= kSecondsBetweenLines)) {
    say(text + update);
  }
  if (columns_ && (!bar_is_shown_ || now - bar_at_ >= kSecondsBetweenBars)) {
    draw_bar(static_cast<double>(step) / static_cast<double>(steps_), text, update);
    bar_at_ = now;
  }
}

void Progress::say(std::string_view message) {
  erase_bar();
  log_info(message);
  line_at_ = now_seconds();
}

void Progress::warn(std::string_view message) {
  erase_bar();
  log_warning(message);
}

// A line that wrapped could not be redrawn, so `more` goes first, then the bar shrinks, and then
// the text is cut.
void Progress::draw_bar(double fraction, std::string_view text, std::string_view more) {
  const int64_t room = columns_.value_or(0) - 1;
  const int64_t width = std::clamp<int64_t>(room - std::ssize(text) - 3, 0, 20);
  const auto filled = static_cast<int64_t>(fraction * static_cast<double>(width));
  std::string line = fmt::format("[{:#>{}}{:->{}}] {}", "", filled, "", width - filled, text);
  if (std::ssize(line) + std::ssize(more) <= room) line += more;
  print(fmt::format("\r{}\x1b[K", line.substr(0, room)));
  bar_is_shown_ = true;
}

void Progress::erase_bar() {
  if (std::exchange(bar_is_shown_, false)) print("\r\x1b[K");
}

}  // namespace braid::telemetry
