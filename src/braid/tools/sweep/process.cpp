#include "braid/tools/sweep/process.h"

#include <fcntl.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <thread>

#include "braid/base/error.h"
#include "braid/base/text.h"

namespace braid::sweep {

Process::Process(const Command& command, const File& output, const File& errors) {
  Command copies = command;
  std::vector<char*> argv;
  for (std::string& argument : copies) argv.push_back(argument.data());
  argv.push_back(nullptr);
  const std::string failure = fmt::format("cannot run {}\n", command.at(0));
  const File nothing("/dev/null", O_RDONLY);
  id_ = ::fork();
  if (id_ < 0) throw Error("cannot start {}: there is no room for another process", command[0]);
  if (id_ > 0) return;
  ::setsid();
  ::prctl(PR_SET_PDEATHSIG, SIGUSR1);
  ::dup2(nothing.descriptor(), STDIN_FILENO);
  ::dup2(output.descriptor(), STDOUT_FILENO);
  ::dup2(errors.descriptor(), STDERR_FILENO);
  ::execvp(argv[0], argv.data());
  ::_exit(::write(STDERR_FILENO, failure.data(), failure.size()) < 0 ? 1 : kCannotRun);
}

std::optional<int> Process::poll() {
  int status = 0;
  const pid_t ended = ::waitpid(id_, &status, WNOHANG);
  if (ended == 0) return std::nullopt;
  if (ended < 0) throw Error("process {} is lost", id_);
  return WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
}

void Process::signal(int number) const { ::kill(id_, number); }

std::string output_of(const Command& command) {
  const File output(std::filesystem::temp_directory_path(), O_TMPFILE | O_RDWR);
  const File errors(std::filesystem::temp_directory_path(), O_TMPFILE | O_RDWR);
  Process process(command, output, errors);
  std::optional<int> status;
  while (!(status = process.poll())) std::this_thread::sleep_for(Process::kPollEvery);
  const File& result = *status == 0 ? output : errors;
  ::lseek(result.descriptor(), 0, SEEK_SET);
  std::string text = result.read_all();
  if (*status == 0) return text;
  std::replace(text.begin(), text.end(), '\n', ' ');
  if (trim(text).empty()) throw Error("{} ended with status {}", command[0], *status);
  throw Error(std::string(trim(text)));
}

}  // namespace braid::sweep
