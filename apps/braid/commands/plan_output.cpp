#include "commands/plan_output.h"

#include <iostream>
#include <nlohmann/json.hpp>
#include <set>

#include "braid/base/text.h"
#include "braid/base/units.h"
#include "braid/ops/fused.h"

namespace braid::app {
namespace {

using Json = nlohmann::ordered_json;

Json to_json(const parallel::Options& layout, int ranks) {
  return {{"data", ranks / layout.model_ranks()},
          {"pipeline", layout.pipeline},
          {"context", layout.context},
          {"tensor", layout.tensor},
          {"expert", layout.expert},
          {"zero", layout.zero},
          {"replicate", layout.replicate},
          {"schedule", name_of(layout.schedule)},
          {"chunks", layout.stage_chunks()},
          {"slack", layout.slack}};
}

std::string format_seconds(double seconds) {
  return seconds < 1 ? fmt::format("{:.3g} ms", 1e3 * seconds) : fmt::format("{:.2f} s", seconds);
}

std::string describe(const plan::Machine::Interconnect& link) {
  return fmt::format("{:.3g} GB/s and {:.3g} us", link.bytes_per_s / 1e9, link.latency * 1e6);
}

int64_t frozen_parameters(const compiler::StepProgram& step) {
  int64_t count = 0;
  for (const compiler::OwnedParameter& parameter : step.parameters)
    count += parameter.is_frozen ? size_of(parameter.shape) : 0;
  return count;
}

void print_parameters(const config::ParameterCounts& counts, int64_t frozen) {
  const auto shown = [](int64_t count) { return format_count(static_cast<double>(count)); };
  fmt::print("{} parameters, {} without the embedding and the head\n", shown(counts.total),
             shown(counts.non_embedding()));
  if (frozen > 0)
    fmt::print("{} are frozen, and {} trained\n", shown(frozen), shown(counts.total - frozen));
  if (counts.routed == 0) return;
  fmt::print("{} are active for each token, {} without the embedding and the head\n",
             shown(counts.active), shown(counts.active_non_embedding()));
}

void print_memory(const plan::DryRun& run, int rank) {
  fmt::print("The peak rank, {}, needs {} ({} bytes):\n", rank, format_bytes(run.peak_bytes),
             run.peak_bytes);
  for (auto [name, bytes] : run.by_purpose) {
    std::replace(name.begin(), name.end(), '_', ' ');
    fmt::print("{:>12}  {}\n", format_bytes(bytes), name);
  }
  fmt::print(
      "The last four are the arena at its peak. It takes {}, {:.2f}% above its lower "
      "bound.\n",
      format_bytes(run.arena_bytes),
      100 * static_cast<double>(run.arena_bytes - run.arena_lower_bound_bytes) /
          static_cast<double>(run.arena_lower_bound_bytes));
  if (!run.outside_peak.empty()) {
    fmt::print(
        "\nThat is GPU memory. Outside it lie CUDA's context and code, NCCL's buffers, the "
        "rounding of each block\nup to 2 MiB, and:\n{:>12}  on the GPU, for sums over NCCL\n"
        "{:>12}  pinned on the host, for checkpoints\n",
        format_bytes(run.outside_peak[0].second), format_bytes(run.outside_peak[1].second));
  }
  fmt::print("\nThe largest tensors:\n");
  for (const auto& [name, bytes] : run.largest)
    fmt::print("{:>12}  {}\n", format_bytes(bytes), name);
}

double run_seconds(const PlanOutput& output) {
  return output.forecast.step_seconds * static_cast<double>(output.plan.config().train.steps);
}

double tokens_per_s(const PlanOutput& output) {
  return static_cast<double>(output.plan.config().batch_tokens()) / output.forecast.step_seconds;
}

double mfu(const PlanOutput& output) {
  return output.run.flops_per_step / output.forecast.step_seconds / output.plan.mesh().ranks() /
         output.machine.peak_flops_per_s;
}

/// It asks for half as much time again, and for a day at most: the job requeues itself.
std::string sbatch_line(const PlanOutput& output) {
  const Config& config = output.plan.config();
  const int64_t ranks = output.plan.mesh().ranks();
  const int64_t per_node = std::min(ranks, output.machine.ranks_per_node);
  const auto minutes =
      static_cast<int64_t>(std::min(10 + 1.5 * run_seconds(output) / 60, 24.0 * 60));
  std::string line = fmt::format(
      "sbatch --nodes={} --ntasks={} --ntasks-per-node={} {} --time={}:{:02}:00 "
      "scripts/slurm/train.sbatch {}",
      ceil_div(ranks, per_node), ranks, per_node,
      config.uses_gpus() ? "--gpus-per-task=1"
                         : fmt::format("--cpus-per-task={}", config.train.threads),
      minutes / 60, minutes % 60, shell_word(output.given.file.string()));
  for (const Setting& flag : output.given.flags)
    line += " " + shell_word("--" + flag.key + "=" + flag.value);
  return line;
}

void print_run(const PlanOutput& output) {
  const double hours = run_seconds(output) / 3600;
  fmt::print(
      "The run's {} would take {}, at {} tokens/s and an MFU of {:.0f}% of {:.4g} GFLOP/s.\n",
      counted(output.plan.config().train.steps, "step"),
      hours > 48 ? fmt::format("{:.1f} days", hours / 24) : format_duration(run_seconds(output)),
      format_count(tokens_per_s(output)), 100 * mfu(output), output.machine.peak_flops_per_s / 1e9);
  fmt::print("A checkpoint takes {}. To submit it:\n\n    {}\n",
             format_bytes(output.run.checkpoint_bytes), sbatch_line(output));
}

void print_time(const PlanOutput& output) {
  const plan::Forecast& time = output.forecast;
  const plan::Machine& machine = output.machine;
  const int ranks = output.plan.mesh().ranks();
  fmt::print("\nA step is predicted to take {}", format_seconds(time.step_seconds));
  if (ranks > 1) {
    const double computing = time.compute_seconds / time.step_seconds;
    fmt::print(
        ": {:.0f}% computing, {:.0f}% in the pipeline's bubble, {:.0f}% communicating.\n"
        "In it, the peak rank sends {}",
        100 * computing, 100 * std::abs(time.pipeline_bubble),
        100 * std::abs(1 - computing - time.pipeline_bubble),
        format_bytes(output.run.traffic.sent_bytes));
    if (const comm::Crossing crossing = output.run.traffic.crossing; crossing.messages > 0)
      fmt::print(", {} of it to other nodes in {}", format_bytes(crossing.bytes),
                 counted(crossing.messages, "message"));
    if (output.plan.config().parallel.expert > 1)
      fmt::print(". That and the time are estimates, for an even load of the experts");
  }
  fmt::print(".\n{} {:.4g} GFLOP/s for each rank",
             machine.is_measured ? "That rests on this machine's" : "That assumes",
             machine.flops_per_s / 1e9);
  if (ranks > 1 && machine.ranks_per_node > 1)
    fmt::print(", {} within a node", describe(machine.within_node));
  if (ranks > machine.ranks_per_node)
    fmt::print(", {} between nodes", describe(machine.between_nodes));
  fmt::print(".\n");
  if (output.plan.config().uses_gpus())
    fmt::print("No GPU was measured for it; --flops takes the rate of yours.\n");
}

}  // namespace

void print_plan_json(const PlanOutput& output) {
  const plan::DryRun& run = output.run;
  const Config& config = output.plan.config();
  const int ranks = output.plan.mesh().ranks();
  Json json{{"ranks", ranks},
            {"layout", to_json(config.parallel, ranks)},
            {"first_sublayers", output.plan.first_sublayers()},
            {"device", config.spellings.at("train.device")},
            {"threads", config.train.threads},
            {"micro_batch", output.plan.assignment().largest()},
            {"micro_batches", output.plan.assignment().count()},
            {"recompute", name_of(output.peak_rank.recompute)},
            {"parameters", run.parameters.total},
            {"non_embedding_parameters", run.parameters.non_embedding()},
            {"active_parameters", run.parameters.active},
            {"active_non_embedding_parameters", run.parameters.active_non_embedding()},
            {"frozen_parameters", frozen_parameters(output.peak_rank)},
            {"flops_per_step", run.flops_per_step},
            {"replayed_flops_per_step", run.replayed_flops_per_step},
            {"step_seconds", output.forecast.step_seconds},
            {"compute_seconds", output.forecast.compute_seconds},
            {"pipeline_bubble", output.forecast.pipeline_bubble},
            {"flops_per_s", output.machine.flops_per_s},
            {"bandwidth", output.machine.between_nodes.bytes_per_s},
            {"latency", output.machine.between_nodes.latency},
            {"node_bandwidth", output.machine.within_node.bytes_per_s},
            {"run_seconds", run_seconds(output)},
            {"tokens_per_s", tokens_per_s(output)},
            {"mfu", mfu(output)},
            {"checkpoint_bytes", run.checkpoint_bytes},
            {"sbatch", sbatch_line(output)},
            {"fullest_rank", output.peak_rank.rank},
            {"peak_bytes", run.peak_bytes},
            {"arena_bytes", run.arena_bytes},
            {"arena_lower_bound_bytes", run.arena_lower_bound_bytes},
            {"arena_buffers", output.peak_rank.program.live_ranges.size()},
            {"sent_bytes_per_step", run.traffic.sent_bytes},
            {"crossing_bytes_per_step", run.traffic.crossing.bytes},
            {"crossing_messages_per_step", run.traffic.crossing.messages},
            {"sent_bytes_are_estimated", config.parallel.expert > 1},
            {"warnings", output.plan.warnings()},
            {"best_layouts", Json::array()}};
  for (const auto& [name, bytes] : run.by_purpose) json["bytes_by_purpose"][name] = bytes;
  for (const auto& [name, bytes] : run.largest) json["largest_tensors"][name] = bytes;
  for (const auto& [name, bytes] : run.outside_peak) json["bytes_outside_peak"][name] = bytes;
  for (const plan::Proposal& proposal : output.layouts) {
    json["best_layouts"].push_back({{"layout", to_json(proposal.layout, ranks)},
                                    {"step_seconds", proposal.forecast.step_seconds},
                                    {"peak_bytes", proposal.peak_bytes},
                                    {"flags", flags_for(proposal, config)}});
  }
  std::cout << json << '\n';
}

void print_kernels(const executor::Program& program) {
  std::set<std::string> printed;
  for (const std::vector<executor::Instruction>& segment : program.segments) {
    for (const executor::Instruction& instruction : segment) {
      const graph::Node& node = instruction.node;
      const auto* op = graph::op_as<ops::Fused>(node);
      if (op == nullptr || !printed.insert(kernels::fused::describe(op->program)).second) continue;
      fmt::print("# {}\n", name_of(node.segment));
      for (const auto& [role, ids] :
           {std::pair("in", node.inputs), std::pair("out", node.outputs)}) {
        for (size_t i = 0; i < ids.size(); ++i) {
          const graph::Value& value = program.values[ids[i]];
          fmt::print("# {}{}: {} {} {}\n", role, i, value.name, name_of(value.dtype),
                     braid::describe(sizes_of(value.shape)));
        }
      }
      fmt::print("{}\n", kernels::fused::describe(op->program));
    }
  }
}

void print_plan_table(const PlanOutput& output) {
  const plan::DryRun& run = output.run;
  const Config& config = output.plan.config();
  const int ranks = output.plan.mesh().ranks();
  print_parameters(run.parameters, frozen_parameters(output.peak_rank));
  fmt::print("{:.3g} FLOPs in a step, and {:.1f}% more for memory.recompute = {}\n",
             run.flops_per_step, 100 * run.replayed_flops_per_step / run.flops_per_step,
             name_of(output.peak_rank.recompute));
  fmt::print("{} of {}, with micro-batches of {}\n", counted(ranks, "rank"),
             config.uses_gpus() ? "1 GPU" : counted(config.train.threads, "thread"),
             counted(output.plan.assignment().largest(), "sequence"));
  if (ranks > 1) fmt::print("{}\n", parallel::describe(config.parallel, ranks));
  for (const std::string& warning : output.plan.warnings()) fmt::print("warning: {}\n", warning);
  fmt::print("\n");
  print_memory(run, output.peak_rank.rank);
  print_time(output);
  print_run(output);
  if (output.layouts.empty()) return;
  fmt::print("\nThe fastest layouts{}, predicted:\n", config.memory.limit > 0 ? " that fit" : "");
  for (const plan::Proposal& proposal : output.layouts) {
    fmt::print("{:>12}{:>12}  {}\n", format_seconds(proposal.forecast.step_seconds),
               format_bytes(proposal.peak_bytes), flags_for(proposal, config));
  }
}

}  // namespace braid::app
