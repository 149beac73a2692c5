#include "braid/tools/plan/forecast.h"

#include <bit>
#include <map>

#include "braid/base/text.h"
#include "braid/compiler/step_program.h"

namespace braid::plan {
namespace {

using executor::Task;
using graph::Segment;

/// The seconds to queue and start an instruction.
constexpr double kLaunch = 3e-6;

struct TaskSeconds {
  double all = 0;
  double computing = 0;
};

/// Streams whose events are times.
struct TimedStreams {
  double record(size_t stream) { return free_at[stream]; }
  void wait(size_t stream, double event) { free_at[stream] = std::max(free_at[stream], event); }

  std::map<size_t, double> free_at;
};

/// Times one rank's tasks.
class StageTimer {
 public:
  StageTimer(executor::Program program, const parallel::DeviceMesh& mesh, const Machine& machine)
      : program_(std::move(program)), mesh_(mesh), machine_(machine) {}

  TaskSeconds of(const Task& task) {
    const auto [entry, is_new] = known_.try_emplace(task.kind());
    if (is_new) entry->second = simulate(task);
    return entry->second;
  }

 private:
  const Machine::Interconnect& link_of(const graph::Node& node) const {
    return machine_.link(mesh_, static_cast<parallel::GroupKind>(node.op->process_group()->id));
  }

  // A collective opens with a round for each doubling of its ranks.
  double collective_seconds(const graph::Node& node, const graph::Arguments& arguments) const {
    const int64_t bytes = node.op->sent_bytes(program_.extents(node.inputs, arguments),
                                              program_.extents(node.outputs, arguments));
    const int peers = graph::is_transfer(node.segment) ? 1 : node.op->process_group()->size - 1;
    const size_t rounds = (1 + std::bit_width<unsigned>(peers)) * node.inputs.size();
    const auto kind = static_cast<parallel::GroupKind>(node.op->process_group()->id);
    const bool is_all_to_all = node.op->collective() == graph::CollectiveKind::AllToAll;
    const auto pattern = graph::is_transfer(node.segment) ? Machine::Pattern::Neighbour
                         : is_all_to_all                  ? Machine::Pattern::AllToAll
                                                          : Machine::Pattern::Tree;
    return static_cast<double>(rounds) * link_of(node).latency +
           machine_.sending(mesh_, kind, pattern, static_cast<double>(bytes));
  }

  // At even load, the experts' further rounds touch none of their operands.
  double compute_seconds(const graph::Node& node, const graph::Arguments& arguments) const {
    if (node.op->driven_group() != nullptr) return 0;
    return program_.work(node, arguments) / machine_.flops_per_s;
  }

  TaskSeconds simulate(const Task& task) const {
    TaskSeconds duration;
    TimedStreams streams;
    graph::StreamOrder order(streams);
    order.begin_task(task.segment);
    for (const executor::Instruction& instruction : program_.segment(task)) {
      const graph::Node& node = instruction.node;
      const bool communicates = node.op->communicates();
      const size_t stream = communicates && link_of(node).uses_compute_core
                                ? graph::kComputeStream
                                : executor::stream_of(node);
      order.launch(stream, instruction.waits_for, [&] {
        if (!instruction.runs_in(task)) return;
        const double seconds = kLaunch + (communicates ? collective_seconds(node, task.arguments)
                                                       : compute_seconds(node, task.arguments));
        duration.all = std::max(duration.all, streams.free_at[stream] += seconds);
        if (!communicates) duration.computing += seconds;
      });
    }
    return duration;
  }

  executor::Program program_;
  const parallel::DeviceMesh& mesh_;
  const Machine& machine_;
  std::map<Task::Kind, TaskSeconds> known_;
};

}  // namespace

Forecast forecast(const compiler::ParallelPlan& plan, passes::Recompute recompute,
                  const Machine& machine) {
  const parallel::DeviceMesh& mesh = plan.mesh();
  const parallel::MicroBatchAssignment& assignment = plan.assignment();
  if (simulated_micro_batches(plan) > compiler::kMostMicroBatches) {
    throw InputError(
        "{} micro-batches in {} are more than the {} that a forecast can simulate; raise "
        "train.micro_batch, or lower train.global_batch",
        assignment.count(), counted(mesh.stages(), "stage"), compiler::kMostMicroBatches);
  }
  int busiest_data = 0;
  for (int data = 1; data < mesh.data(); ++data) {
    if (assignment.sequences(data) > assignment.sequences(busiest_data)) busiest_data = data;
  }

  Forecast result;
  double most_in_passes = 0;
  double most_in_update = 0;
  std::map<int, StageTimer> timers;
  std::vector<parallel::Actions> schedules;
  std::vector<std::vector<double>> seconds(mesh.stages());  // By stage and action.
  for (int stage = 0; stage < mesh.stages(); ++stage) {
    const int rank = mesh.rank_at({busiest_data, stage});
    if (plan.first_stage_like(stage) == stage)
      timers.try_emplace(stage, sketch_step_program(plan, rank, recompute).program, mesh, machine);
    StageTimer& timer = timers.at(plan.first_stage_like(stage));
    schedules.push_back(plan.schedule(stage).actions);
    const TaskSeconds totals = timer.of({Segment::Totals}), rest = timer.of({Segment::Update});
    const TaskSeconds update{totals.all + rest.all, totals.computing + rest.computing};
    TaskSeconds passes;
    for (const Task& task : plan.tasks(rank, assignment, schedules.back())) {
      const TaskSeconds duration = timer.of(task);
      seconds[stage].push_back(duration.all);
      if (graph::is_transfer(task.segment)) continue;
      passes = {passes.all + duration.all, passes.computing + duration.computing};
    }
    most_in_passes = std::max(most_in_passes, passes.all);
    most_in_update = std::max(most_in_update, update.all);
    result.compute_seconds = std::max(result.compute_seconds, passes.computing + update.computing);
  }
  const double in_passes = parallel::simulate(schedules, seconds).value();
  result.step_seconds = in_passes + most_in_update;
  result.pipeline_bubble = (in_passes - most_in_passes) / result.step_seconds;
  return result;
}

}  // namespace braid::plan
