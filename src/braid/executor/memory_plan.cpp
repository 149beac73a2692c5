#include <algorithm>
#include <map>

#include "braid/executor/program.h"
#include "braid/planner/planner.h"
#include "braid/planner/timeline.h"

namespace braid::executor {
namespace {

using graph::kAbsent;
using graph::Storage;
using graph::ValueId;

/// The planner's kinds of memory for the rings follow Program::kArena and kAccumulators.
constexpr int kFirstRing = 2;

/// When each instruction may be running. Time counts instructions through all the segments.
std::vector<Range> running_times(const Program& program) {
  std::vector<planner::Step> steps;
  graph::DependencyStreams<int64_t> streams;
  graph::StreamOrder order(streams);
  for (const std::vector<Instruction>& segment : program.segments) {
    if (segment.empty()) continue;
    order.begin_task(segment.front().node.segment);
    for (const Instruction& instruction : segment) {
      const size_t stream = stream_of(instruction.node);
      order.launch(stream, instruction.waits_for, [&] {
        steps.push_back({static_cast<int>(stream), streams.push(stream, std::ssize(steps))});
      });
    }
    order.end_task();
    order.end_schedule();  // Whatever uses a transfer's memory next will wait for it.
  }
  return planner::running_times(steps);
}

class MemoryPlanner {
 public:
  explicit MemoryPlanner(Program& program) : program_(program), values_(program.values) {
    // add_fill gives this node its outputs: the ranges of accumulators to clear.
    program.segments[0].push_back(
        {{.op = std::make_shared<graph::Clear>(), .segment = graph::Segment::Begin}});
    for (std::vector<Instruction>& segment : program.segments) {
      for (Instruction& instruction : segment) instructions_.push_back(&instruction);
    }
  }

  void run() {
    const std::vector<Range> times = running_times(program_);
    for (ValueId id = 0; id < std::ssize(values_); ++id) {
      if (values_[id].storage != Storage::Accumulator || values_[id].base != kAbsent) continue;
      program_.placements[id].allocation = Program::kAccumulators;
      add({.bytes = values_[id].bytes(),
           .lifetime = {0, std::ssize(times)},
           .kind = Program::kAccumulators,
           .is_accumulator = true},
          {values_[id].name, id});
    }
    for (size_t i = 0; i < instructions_.size(); ++i) describe(*instructions_[i], times[i]);

    planner::Plan plan = planner::make_plan(problem_);
    planner::validate(problem_, plan);
    join_rings(plan);
    place(plan);
    list_live_ranges(plan);
    for (const planner::Fill& fill : plan.fills) add_fill(fill.bytes);
  }

 private:
  struct BufferUser {
    std::string name;
    ValueId value = kAbsent;
    Instruction* workspace_of = nullptr;
    graph::Segment segment{};  ///< The first segment that uses the buffer.
    bool is_communicated = false;
  };

  size_t add(planner::Buffer buffer, BufferUser user) {
    buffer.alignment = program_.target.alignment;
    problem_.buffers.push_back(std::move(buffer));
    users_.push_back(std::move(user));
    return users_.size() - 1;
  }

  ValueId root(ValueId id) const { return graph::root_of(values_, id).first; }
  bool in_arena(ValueId id) const {
    return id != kAbsent && values_[root(id)].storage == Storage::Arena;
  }

  /// Updates the `kind` of a buffer that segment `first` has begun and segment `now` uses.
  void choose_ring(int& kind, graph::Segment first, graph::Segment now) const {
    if (now == graph::Segment::Receive) {
      kind = kFirstRing + graph::kInbox;
    } else if (now == graph::Segment::SendGradient) {
      kind = kFirstRing + graph::kOutbox;
    } else if (kind == Program::kArena && program_.rings[graph::kSlot].count > 1 &&
               (first != now || is_transfer(now))) {
      kind = kFirstRing + graph::kSlot;
    }
  }

  /// Returns the buffer of an arena value, whose live range now includes `time`.
  size_t use(ValueId id, Range time, graph::Segment segment) {
    const graph::Value& value = values_[id];
    if (!buffers_.contains(id)) {
      planner::Buffer buffer{
          .bytes = value.bytes(), .lifetime = time, .view_offset = value.offset_bytes};
      if (value.base != kAbsent) buffer.view_of = use(value.base, time, segment);
      buffers_[id] = add(std::move(buffer), {value.name, id, nullptr, segment});
    }
    const size_t owner = buffers_[root(id)];
    choose_ring(problem_.buffers[owner].kind, users_[owner].segment, segment);
    Range& lifetime = problem_.buffers[buffers_[id]].lifetime;
    lifetime.end = std::max(lifetime.end, time.end);
    return buffers_[id];
  }

  void describe(Instruction& instruction, Range time) {
    const graph::Node& node = instruction.node;
    const int64_t workspace = node.op->workspace_bytes(
        program_.extents(node.inputs), program_.extents(node.outputs), program_.target);
    if (workspace > 0) {
      add({workspace, time},
          {fmt::format("workspace/{}.{}", node.op->name(), time.begin), kAbsent, &instruction});
    }
    const std::vector<ValueId> operands = node.operands();
    for (const ValueId id : operands) {
      if (!in_arena(id)) continue;
      const size_t buffer = use(id, time, node.segment);
      if (!node.op->communicates()) continue;
      users_[buffer].is_communicated = true;
      in_flight_until_[root(id)] = std::max(in_flight_until_[root(id)], time.end);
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

  int kind_of(const planner::Plan& plan, size_t buffer) const {
    return problem_.buffers[plan.owners[buffer]].kind;
  }

  /// Puts the rings at the end of the arena.
  void join_rings(planner::Plan& plan) {
    plan.totals.resize(kFirstRing + graph::kRings);
    int64_t end = round_up(plan.totals[Program::kArena].bytes, program_.target.alignment);
    program_.arena_lower_bound = plan.totals[Program::kArena].lower_bound;
    for (size_t index = 0; index < graph::kRings; ++index) {
      const planner::Total& total = plan.totals[kFirstRing + index];
      Program::RingLayout& ring = program_.rings[index];
      ring.first = Range{0, round_up(total.bytes, program_.target.alignment)}.shifted(end);
      end += ring.count * ring.first.size();
      program_.arena_lower_bound += ring.count * total.lower_bound;
    }
    program_.allocations[Program::kArena].bytes = end;
    program_.allocations[Program::kAccumulators].bytes = plan.totals[Program::kAccumulators].bytes;
    for (size_t i = 0; i < users_.size(); ++i) {
      if (const int kind = kind_of(plan, i); kind >= kFirstRing)
        plan.offsets[i] += program_.rings[kind - kFirstRing].first.begin;
    }
  }

  void place(const planner::Plan& plan) {
    for (size_t i = 0; i < users_.size(); ++i) {
      const BufferUser& user = users_[i];
      (user.value == kAbsent ? user.workspace_of->workspace_offset
                             : program_.placements[user.value].offset_bytes) = plan.offsets[i];
    }
    for (ValueId id = 0; id < std::ssize(values_); ++id) {
      const auto [owner, offset] = graph::root_of(values_, id);
      program_.placements[id].allocation = program_.placements[owner].allocation;
      program_.placements[id].offset_bytes = program_.placements[owner].offset_bytes + offset;
    }
  }

  void list_live_ranges(const planner::Plan& plan) {
    std::map<size_t, LiveRange> by_owner;
    for (size_t i = 0; i < users_.size(); ++i) {
      const planner::Buffer& buffer = problem_.buffers[i];
      if (kind_of(plan, i) == Program::kAccumulators) continue;
      const Range bytes =
          Range{0, round_up(buffer.bytes, program_.target.alignment)}.shifted(plan.offsets[i]);
      LiveRange& range =
          by_owner
              .try_emplace(plan.owners[i],
                           LiveRange{{}, bytes, buffer.lifetime, users_[i].value == kAbsent})
              .first->second;
      range.names.push_back(users_[i].name);
      range.lifetime.end = std::max(range.lifetime.end, buffer.lifetime.end);
      range.is_communicated |= users_[i].is_communicated;
    }
    for (auto& [owner, range] : by_owner) {
      instructions_[range.lifetime.end - 1]->dead_after.push_back(range.bytes);
      program_.live_ranges.push_back(std::move(range));
    }
  }

  void add_fill(Range bytes) {
    program_.segments[0].back().node.outputs.push_back(static_cast<ValueId>(values_.size()));
    values_.push_back({"all sums", DType::U8, {{bytes.size()}}, Storage::Accumulator});
    program_.placements.push_back(
        {Program::kAccumulators, bytes.begin, {{}, DType::U8, bytes.size(), 1}});
  }

  Program& program_;
  std::vector<graph::Value>& values_;
  std::vector<Instruction*> instructions_;
  planner::Problem problem_;
  std::vector<BufferUser> users_;  // By buffer.
  std::map<ValueId, size_t> buffers_;
  std::map<ValueId, int64_t> in_flight_until_;  // By root.
};

}  // namespace

void plan_memory(Program& program) { MemoryPlanner(program).run(); }

}  // namespace braid::executor
