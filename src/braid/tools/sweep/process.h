#pragma once

#include <sys/types.h>

#include <chrono>
#include <optional>
#include <string>
#include <vector>

#include "braid/base/file.h"

namespace braid::sweep {

using Command = std::vector<std::string>;

/// A program that is started without a shell, and out of the reach of the terminal's Ctrl-C. If
/// this process dies first, the program gets SIGUSR1.
class Process {
 public:
  static constexpr int kCannotRun = 127;  ///< The exit status if it cannot be run, as in a shell.
  static constexpr std::chrono::milliseconds kPollEvery{20};

  Process(const Command& command, const File& output, const File& errors);

  /// Gives the exit status once there is one, or 128 plus the signal.
  std::optional<int> poll();
  void signal(int number) const;

 private:
  pid_t id_;
};

/// Runs a command to its end, and returns its standard output. If it fails, its standard error is
/// thrown as an Error.
std::string output_of(const Command& command);

/// The path of the running program.
inline std::string own_program() { return std::filesystem::read_symlink("/proc/self/exe"); }

}  // namespace braid::sweep
