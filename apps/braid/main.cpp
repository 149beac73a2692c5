#include <fcntl.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <functional>

#include "braid/backend/backend.h"
#include "braid/base/error.h"
#include "commands.h"
#include "config_arguments.h"

namespace braid::app {
namespace {

struct Subcommand {
  std::string_view name;
  std::string_view summary;
  std::function<int(Arguments)> run;
  bool has_ranks = false;  ///< If not, only rank 0 runs the command under a launcher.
};

const std::vector<Subcommand> kCommands{
    {"train", "Train, or resume, the run that a config file describes", train_command, true},
    {"tokenize", "Turn text or chats into shards of tokens, with a Hugging Face tokenizer",
     tokenize_command},
    {"plan", "Say what memory, traffic and time a run will need, without starting it",
     plan_command},
    {"sweep", "Run a grid of configs, here or under Slurm, and report on it", sweep_command},
    {"status", "Say where a run or a sweep stands, and whether it is alive", status_command},
    {"report", "Write one HTML page of charts, for runs or a sweep", report_command},
    {"eval", "Give a checkpoint's loss on a file", eval_command},
    {"generate", "Have a checkpoint continue a prompt", generate_command},
    {"export", "Write a checkpoint's model as a Hugging Face folder", export_command},
    {"average", "Write the mean of several checkpoints' weights", average_command},
    {"inspect", "Describe a checkpoint, and verify every tensor", inspect_command},
    {"pack", "Fit the buffers of a CSV file into a given number of bytes", pack_command},
    {"check", "Compare a GPU's kernels and collectives with the CPU's", check_command, true},
    {"bench", "Measure this machine's speed at the mHC kernels, a whole step, or collectives",
     bench_command, true},
};

void print_usage(std::FILE* to) {
  fmt::print(
      to,
      "Braid trains transformers with mHC residual streams, on the CPUs or GPUs of MPI ranks.\n\n"
      "Usage: braid COMMAND [ARGUMENTS]\n       braid --help | --version\n\nCommands:\n");
  for (const Subcommand& command : kCommands) {
    fmt::print(to, "  {:10}{}\n", command.name, command.summary);
  }
  fmt::print(to, "\n'braid COMMAND --help' says more.\n");
}

/// Otherwise the first file that a command opens would get what it prints.
void occupy_closed_streams() {
  for (const int stream : {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO}) {
    if (::fcntl(stream, F_GETFD) < 0) ::open("/dev/null", O_RDONLY);
  }
}

/// A run's results are in its folder, so for `train` a lost log is no failure.
void check_output(const Arguments& words) {
  if (std::fflush(stdout) == 0 && std::ferror(stdout) == 0) return;
  if (words.at(0) != "train" || asks_for_help(words))
    throw Error("cannot write to standard output");
  std::fputs("braid: warning: some of the log could not be written\n", stderr);
}

int run(const Arguments& words) {
  for (const Subcommand& command : kCommands) {
    if (!words.empty() && command.name == words[0] && (command.has_ranks || !is_later_rank()))
      return command.run(Arguments(words.begin() + 1, words.end()));
  }
  if (is_later_rank()) return 0;
  if (words.empty()) {
    print_usage(stderr);
    return 2;
  }
  if (words[0] == "--help" || words[0] == "-h" || words[0] == "help") {
    print_usage(stdout);
    return 0;
  }
  if (words[0] == "--version") {
    fmt::print("braid {}\n", BRAID_VERSION);
    return 0;
  }

  throw InputError("unknown command {}; 'braid --help' lists the commands", words[0]);
}

}  // namespace

bool is_later_rank() {
  for (const char* name : {"PMIX_RANK", "PMI_RANK", "SLURM_PROCID"}) {
    if (const char* rank = std::getenv(name)) return std::string_view(rank) != "0";
  }
  return false;
}

}  // namespace braid::app

int main(int argc, char** argv) {
  braid::backend::suggest_gpu_variables();
  braid::app::occupy_closed_streams();
  try {
    const braid::app::Arguments words(argv + 1, argv + argc);
    const int status = braid::app::run(words);
    braid::app::check_output(words);
    return status;
  } catch (const std::exception& error) {
    std::fprintf(stderr, "braid: %s\n", error.what());
    return braid::exit_status(error);
  }
}
