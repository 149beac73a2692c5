#include <thread>

#include "braid/base/error.h"
#include "braid/tools/status/display.h"
#include "flags.h"

namespace braid::app {
namespace {

/// Returns the last overview. After the first, it prints only the lines that have changed.
status::Overview show_status(const std::filesystem::path& dir, bool is_json, bool follows) {
  using namespace std::chrono_literals;
  status::SlurmQueue queue(dir);
  for (std::vector<std::string> before;; queue.expire()) {
    status::Overview overview = read_overview(dir, queue);
    std::vector<std::string> lines = is_json ? as_json(overview) : as_table(overview);
    for (size_t i = 0; i < lines.size(); ++i) {
      if (i >= before.size() || lines[i] != before[i]) fmt::print("{}\n", lines[i]);
    }
    if (std::fflush(stdout) != 0 || !follows || !overview.may_go_on()) return overview;
    before = std::move(lines);
    std::this_thread::sleep_for(queue.was_asked() ? 10s : 2s);  // Spares Slurm's controller.
  }
}

bool has_gone_wrong(const status::Standing& run) {
  using enum status::State;
  return run.state == Failed || run.state == Killed || run.state == Unknown;
}

}  // namespace

int status_command(Arguments arguments) {
  po::options_description options(
      "Says where a run, or each run of a sweep, stands, when it will end, and whether it is "
      "alive");
  options.add_options()("follow",
                        "Print each change until no job is left. Then exit with 1 if a run has "
                        "failed or was killed.");
  const auto values = take_options(arguments, "status RUN_OR_SWEEP [--follow] [--json]", options);
  if (!values) return 0;
  refuse_flags(arguments);
  if (arguments.size() != 1)
    throw InputError("give the folder of one run or sweep; see the command's --help");
  const bool follows = values->count("follow") > 0;
  try {
    const status::Overview last = show_status(arguments[0], values->count("json") > 0, follows);
    return follows && std::ranges::any_of(last.runs, has_gone_wrong) ? 1 : 0;
  } catch (const std::runtime_error& error) {
    throw InputError(status::printable(error.what()));
  }
}

}  // namespace braid::app
