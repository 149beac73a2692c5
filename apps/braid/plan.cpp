#include <iostream>
#include <nlohmann/json.hpp>

#include "braid/base/file.h"
#include "braid/base/text.h"
#include "braid/base/units.h"
#include "braid/experiment/buffer_lists.h"
#include "braid/experiment/dry_run.h"
#include "braid/train/cpus.h"
#include "braid/train/dump.h"
#include "braid/train/fit.h"
#include "config_arguments.h"
#include "flags.h"

namespace braid::app {
namespace {

void print_json(const experiment::DryRun& run, const train::StepProgram& step, int64_t ranks) {
  nlohmann::ordered_json json{{"ranks", ranks},
                              {"threads", step.program.threads},
                              {"micro_batch", step.micro_batch},
                              {"recompute", name_of(step.recompute)},
                              {"parameters", run.parameters},
                              {"non_embedding_parameters", run.non_embedding_parameters},
                              {"flops_per_step", run.flops_per_step},
                              {"replayed_flops_per_step", run.replayed_flops_per_step},
                              {"peak_bytes", run.peak_bytes},
                              {"arena_bytes", run.arena_bytes},
                              {"arena_lower_bound_bytes", run.arena_lower_bound_bytes},
                              {"arena_buffers", step.program.tenancies.size()}};
  for (const auto& [name, bytes] : run.by_purpose) json["bytes_by_purpose"][name] = bytes;
  for (const auto& [name, bytes] : run.largest) json["largest_tensors"][name] = bytes;
  std::cout << json << '\n';
}

void print_table(const experiment::DryRun& run, const train::StepProgram& step, int64_t ranks) {
  fmt::print("{} parameters, {} without the embedding and the head\n",
             format_count(static_cast<double>(run.parameters)),
             format_count(static_cast<double>(run.non_embedding_parameters)));
  fmt::print("{:.3g} FLOPs in a step, and {:.1f}% more for memory.recompute = {}\n",
             run.flops_per_step, 100 * run.replayed_flops_per_step / run.flops_per_step,
             name_of(step.recompute));
  fmt::print("{} of {}, with micro-batches of {}\n\n", counted(ranks, "rank"),
             counted(step.program.threads, "thread"), counted(step.micro_batch, "sequence"));
  fmt::print("The fullest rank needs {} ({} bytes):\n", format_bytes(run.peak_bytes),
             run.peak_bytes);
  for (auto [name, bytes] : run.by_purpose) {
    std::replace(name.begin(), name.end(), '_', ' ');
    fmt::print("{:>12}  {}\n", format_bytes(bytes), name);
  }
  fmt::print(
      "The last four are the arena at its fullest. It takes {}, {:.2f}% above its lower "
      "bound.\n\nThe largest tensors:\n",
      format_bytes(run.arena_bytes),
      100 * static_cast<double>(run.arena_bytes - run.arena_lower_bound_bytes) /
          static_cast<double>(run.arena_lower_bound_bytes));
  for (const auto& [name, bytes] : run.largest)
    fmt::print("{:>12}  {}\n", format_bytes(bytes), name);
}

}  // namespace

int plan_command(const Arguments& words) {
  if (is_later_rank()) return 0;
  po::options_description options("Says what a run will need, without MPI, data or tensors");
  auto add = options.add_options();
  add("ranks", number(1), "Ranks in the job.");
  add("ranks-per-node", po::value<int64_t>(),
      "Ranks that share this machine's CPUs, for the default of train.threads. By default, all.");
  add("buffers", po::value<std::string>(), "Write the arena's buffers to this CSV file.");
  Arguments arguments = words;
  const auto values =
      take_options(arguments, "plan CONFIG [--section.key=value ...] [OPTIONS]", options);
  if (!values) return 0;
  const int64_t ranks = within(*values, "ranks", 1, 1 << 20);
  const int64_t sharers =
      values->count("ranks-per-node") > 0 ? within(*values, "ranks-per-node", 1, 1 << 20) : ranks;
  const ConfigArguments given = parse_config_arguments(arguments);
  const train::Config config =
      train::resolve(train::read_settings(given.file), given.flags,
                     {given.file, train::threads_when_shared(std::min(sharers, ranks))});

  const train::StepProgram step = train::fit_step_program(config, {0, static_cast<int>(ranks)});
  train::find_dumped(step.program, config.run.dump);  // A wrong name should not wait in the queue.
  if (values->count("buffers") > 0)
    replace_file((*values)["buffers"].as<std::string>(), experiment::arena_csv(step.program));
  (values->count("json") > 0 ? print_json : print_table)(experiment::describe(config, step), step,
                                                         ranks);
  return 0;
}

}  // namespace braid::app
