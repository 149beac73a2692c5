#include "braid/executor/layout.h"

#include <algorithm>
#include <map>

#include "braid/memory/planner.h"
#include "braid/memory/timeline.h"

namespace braid::executor {
namespace {

using graph::kAbsent;
using graph::Storage;
using graph::ValueId;

/// Time counts instructions through all the segments in order: one micro-batch is in flight at a
/// time, so what its forward pass saves for its backward pass shares one plan with the scratch of
/// both.
std::vector<Range> running_times(const Program& program) {
  enum Stream : uint8_t { kCompute, kCommunication };
  std::vector<memory::Step> steps;
  std::array<std::vector<int64_t>, 2> last;  // Each stream's last step, if it has one.
  for (const std::vector<Instruction>& segment : program.segments) {
    const int64_t start = std::ssize(steps);
    const std::vector<int64_t> before = last[kCommunication];
    for (const Instruction& instruction : segment) {
      const bool communicates = instruction.node.op->communicates();
      memory::Step step{communicates ? kCommunication : kCompute,
                        communicates ? last[kCompute] : before};
      if (instruction.waits_for)
        step.waits_for.push_back(start + static_cast<int64_t>(*instruction.waits_for));
      last[step.stream] = {std::ssize(steps)};
      steps.push_back(std::move(step));
    }
  }
  return memory::running_times(steps);
}

class Layout {
 public:
  Layout(const graph::Graph& graph, Program& program) : graph_(graph), program_(program) {
    for (std::vector<Instruction>& segment : program.segments) {
      for (Instruction& instruction : segment) instructions_.push_back(&instruction);
    }
  }

  std::vector<Range> run() {
    const std::vector<Range> times = running_times(program_);
    for (ValueId id = 0; id < std::ssize(graph_.values); ++id) {
      const graph::Value& value = graph_.values[id];
      if (value.storage != Storage::Sum || value.base != kAbsent) continue;
      program_.placements[id].block = Program::kSums;
      add({.bytes = value.bytes(),
           .lifetime = {0, std::ssize(times)},
           .kind = Program::kSums,
           .is_accumulator = true},
          {value.name, &program_.placements[id].offset_bytes});
    }
    for (size_t i = 0; i < instructions_.size(); ++i) describe(*instructions_[i], times[i]);

    const memory::Plan plan = memory::make_plan(problem_);
    memory::validate(problem_, plan);
    for (size_t i = 0; i < users_.size(); ++i) *users_[i].offset = plan.offsets[i];
    for (size_t kind = 0; kind < plan.totals.size(); ++kind)
      program_.blocks[kind].bytes = plan.totals[kind].bytes;
    if (!plan.totals.empty()) program_.arena_lower_bound = plan.totals[Program::kArena].lower_bound;
    list_tenancies(plan);
    std::vector<Range> fills;
    for (const memory::Fill& fill : plan.fills) fills.push_back(fill.bytes);
    return fills;
  }

 private:
  struct User {
    std::string name;
    int64_t* offset;
    bool is_workspace = false;
    bool is_communicated = false;
  };

  size_t add(memory::Buffer buffer, User user) {
    problem_.buffers.push_back(std::move(buffer));
    users_.push_back(std::move(user));
    return users_.size() - 1;
  }

  ValueId root(ValueId id) const { return id == kAbsent ? id : graph_.root_of(id).first; }
  bool in_arena(ValueId id) const {
    return id != kAbsent && graph_.values[root(id)].storage == Storage::Arena;
  }

  /// The buffer of an arena value, which now lives through `time`.
  size_t use(ValueId id, Range time) {
    const graph::Value& value = graph_.values[id];
    if (!buffers_.contains(id)) {
      memory::Buffer buffer{
          .bytes = value.bytes(), .lifetime = time, .view_offset = value.offset_bytes};
      if (value.base != kAbsent) buffer.view_of = use(value.base, time);
      buffers_[id] = add(std::move(buffer), {value.name, &program_.placements[id].offset_bytes});
    }
    Range& lifetime = problem_.buffers[buffers_[id]].lifetime;
    lifetime.end = std::max(lifetime.end, time.end);
    return buffers_[id];
  }

  void describe(Instruction& instruction, Range time) {
    const graph::Node& node = instruction.node;
    const int64_t workspace = node.op->workspace_bytes(
        program_.extents(node.inputs), program_.extents(node.outputs), program_.threads);
    if (workspace > 0) {
      add({workspace, time}, {fmt::format("workspace/{}.{}", node.op->name(), time.begin),
                              &instruction.workspace_offset, true});
    }
    std::vector<ValueId> operands = node.inputs;
    operands.insert(operands.end(), node.outputs.begin(), node.outputs.end());
    for (const ValueId id : operands) {
      if (!in_arena(id)) continue;
      const size_t buffer = use(id, time);
      if (!node.op->communicates()) continue;
      users_[buffer].is_communicated = true;
      in_flight_until_[root(id)] = time.end;
    }
    for (const graph::InPlace pair : node.op->in_place()) {
      const ValueId input = node.inputs[pair.input];
      const ValueId output = node.outputs[pair.output];
      const auto shares_memory = [&](ValueId id) { return root(id) == root(input); };
      if (in_arena(input) && in_arena(output) && in_flight_until_[root(input)] <= time.begin &&
          std::count_if(operands.begin(), operands.end(), shares_memory) == 1) {
        problem_.buffers[buffers_[output]].may_overwrite.push_back(buffers_[input]);
      }
    }
  }

  void list_tenancies(const memory::Plan& plan) {
    std::map<size_t, Tenancy> by_owner;
    for (size_t i = 0; i < users_.size(); ++i) {
      const memory::Buffer& buffer = problem_.buffers[i];
      if (buffer.kind != Program::kArena) continue;
      const Range bytes = Range{0, round_up(buffer.bytes, kAlignment)}.shifted(plan.offsets[i]);
      Tenancy& tenancy =
          by_owner
              .try_emplace(plan.owners[i],
                           Tenancy{{}, bytes, buffer.lifetime, users_[i].is_workspace})
              .first->second;
      tenancy.names.push_back(users_[i].name);
      tenancy.lifetime.end = std::max(tenancy.lifetime.end, buffer.lifetime.end);
      tenancy.is_communicated |= users_[i].is_communicated;
    }
    for (auto& [owner, tenancy] : by_owner) {
      instructions_[tenancy.lifetime.end - 1]->leaves_dead.push_back(tenancy.bytes);
      program_.tenancies.push_back(std::move(tenancy));
    }
  }

  const graph::Graph& graph_;
  Program& program_;
  std::vector<Instruction*> instructions_;
  memory::Problem problem_;
  std::vector<User> users_;  // By buffer.
  std::map<ValueId, size_t> buffers_;
  std::map<ValueId, int64_t> in_flight_until_;  // By root.
};

}  // namespace

std::vector<Range> lay_out(const graph::Graph& graph, Program& program) {
  return Layout(graph, program).run();
}

}  // namespace braid::executor
