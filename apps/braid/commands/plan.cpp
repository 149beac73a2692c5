#include "braid/base/file.h"
#include "braid/cluster/affinity.h"
#include "braid/compiler/fit.h"
#include "braid/telemetry/dump.h"
#include "braid/tools/plan/buffer_list.h"
#include "braid/train/datasets.h"
#include "commands/plan_output.h"
#include "config_arguments.h"
#include "flags.h"
#include "machine_flags.h"

namespace braid::app {
namespace {

po::options_description plan_options() {
  po::options_description options("Says what a run will need, without MPI or data");
  auto add = options.add_options();
  add("ranks", number(1), "Ranks in the job.");
  add_machine_options(options);
  add("kernels", "Print the program of each fused kernel instead.");
  add("buffers", text(), "Write the arena's buffers to this CSV file.");
  return options;
}

/// A preset gives the device and the memory limit, unless the user does.
void add_preset_flags(const plan::GpuNode& node, const std::vector<Setting>& settings,
                      std::vector<Setting>& flags) {
  for (const auto& [key, value] : {std::pair<std::string, std::string>{"train.device", "cuda"},
                                   {"memory.limit", fmt::format("{}GiB", node.memory_limit_gib)}}) {
    if (!config::has_key(settings, key) && !config::has_key(flags, key))
      flags.push_back({key, value, "--machine", {}});
  }
}

}  // namespace

int plan_command(Arguments arguments) {
  const auto values =
      take_options(arguments, "plan CONFIG [--section.key=value ...] [OPTIONS]", plan_options());
  if (!values) return 0;
  const auto ranks = static_cast<int>(within(*values, "ranks", 1, 1 << 20));
  const plan::MachineFacts facts = machine_facts(*values, ranks);
  ConfigArguments given = parse_config_arguments(arguments);
  const std::vector<Setting> settings = config::read_settings(given.file);
  if (facts.preset != nullptr) add_preset_flags(*facts.preset, settings, given.flags);
  const int threads = cluster::threads_when_shared(std::min<int64_t>(facts.ranks_per_node, ranks));
  Config config = config::resolve(settings, given.flags,
                                  {.config_file = given.file,
                                   .threads = threads,
                                   .ranks = ranks,
                                   .count_epoch = train::count_epoch});
  config.ranks_per_node = facts.ranks_per_node;

  const compiler::ParallelPlan plan(config, ranks);
  if (values->count("kernels") > 0) {
    if (values->count("json") > 0) throw InputError("--kernels has no form for --json");
    print_kernels(compiler::peak_rank_program(plan, passes::Recompute::None).program);
    return 0;
  }
  const plan::Machine machine = plan::describe_machine(facts, plan);
  const std::vector<plan::Proposal> layouts =
      ranks > 1 ? plan::best_layouts(config, ranks, machine) : std::vector<plan::Proposal>{};
  compiler::StepProgram step;
  try {
    step = compiler::fit_peak_rank_program(plan);
  } catch (const InputError& error) {
    if (layouts.empty()) throw;
    throw InputError("{}. The fastest layout that fits is {}", error.what(),
                     flags_for(layouts.front(), config));
  }
  telemetry::check_dumped(plan, step.recompute);  // A wrong name should not wait in the queue.
  const plan::Forecast forecast = plan::forecast(plan, step.recompute, machine);
  if (values->count("buffers") > 0)
    replace_file(text_of(*values, "buffers"), plan::arena_csv(step.program));
  (values->count("json") > 0 ? print_plan_json : print_plan_table)(
      {plan, step, plan::describe(plan, step), machine, forecast, layouts, given});
  return 0;
}

}  // namespace braid::app
