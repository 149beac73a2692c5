#include "braid/tools/average/average.h"

#include "braid/base/error.h"
#include "braid/base/text.h"
#include "braid/checkpoint/folder.h"
#include "braid/cluster/stop_requests.h"
#include "flags.h"

namespace braid::app {

int average_command(Arguments arguments) {
  namespace fs = std::filesystem;
  po::options_description options(
      "Writes the mean of the weights of one model's checkpoints. A run's folder stands for its "
      "newest");
  auto add = options.add_options();
  add("output", text(), "The file to make, such as average.h5.");
  add("last", po::value<int64_t>(), "Take so many of each run's newest checkpoints.");
  const auto values = take_options(arguments, "average CHECKPOINT ... --output FILE [--last N]",
                                   options, JsonFlag::No);
  if (!values) return 0;
  refuse_flags(arguments);
  const std::string output = text_of(*values, "output");
  if (arguments.empty() || output.empty())
    throw InputError("give checkpoints, and --output FILE; see the command's --help");

  std::vector<fs::path> inputs;
  for (const std::string& given : arguments) {
    if (values->count("last") > 0) {
      std::ranges::move(average::last_checkpoints(given, within(*values, "last", 1, INT32_MAX)),
                        std::back_inserter(inputs));
      continue;
    }
    inputs.push_back(checkpoint::find_checkpoint(given));
    if (arguments.size() == 1 && fs::is_directory(given))
      throw InputError("say how many checkpoints of {} to average, as with --last 3", given);
  }
  cluster::listen_for_stop_requests();
  const fs::path tokenizer = average::average_checkpoints(inputs, output, [] {
    if (const cluster::Stop reason = cluster::stop_request(0); reason != cluster::Stop::None)
      throw Error("stopped by {}", name_of(reason));
  });
  fmt::print("wrote the mean of {} to {}{}\n", counted(std::ssize(inputs), "checkpoint"), output,
             tokenizer.empty() ? "" : "; its tokenizer stays in " + tokenizer.string());
  return 0;
}

}  // namespace braid::app
