#include "braid/executor/stretches.h"

#include <algorithm>

namespace braid::executor {
namespace {

bool fits_a_stretch(const Program& program, const Instruction& instruction) {
  const auto is_in_a_box = [&](int64_t offset) {
    const graph::Ring ring = program.ring_at(offset);
    return ring == graph::kInbox || ring == graph::kOutbox;
  };
  const auto moves = [&](graph::ValueId id) {
    if (id == graph::kAbsent) return false;
    const Placement& at = program.placements[id];
    return at.is_input || (at.allocation == Program::kArena && is_in_a_box(at.offset_bytes));
  };
  const graph::Node& node = instruction.node;
  return graph::is_per_micro_batch(node.segment) && !graph::is_transfer(node.segment) &&
         !node.op->communicates() && !node.op->is_dynamic() &&
         std::ranges::none_of(node.inputs, moves) && std::ranges::none_of(node.outputs, moves) &&
         std::ranges::none_of(instruction.dead_after, is_in_a_box, &Range::begin);
}

}  // namespace

Stretches::Stretches(const Program& program) {
  for (const std::vector<Instruction>& segment : program.segments) {
    const Instruction* first = nullptr;
    for (const Instruction& instruction : segment) {
      if (!fits_a_stretch(program, instruction)) {
        first = nullptr;
        continue;
      }
      if (first == nullptr || !instruction.waits_for.empty()) first = &instruction;
      ++lengths_[first];
    }
  }
  // A graph of one op saves nothing.
  std::erase_if(lengths_, [](const auto& entry) { return entry.second == 1; });
}

size_t Stretches::length_at(const Instruction& first) const {
  const auto found = lengths_.find(&first);
  return found == lengths_.end() ? 0 : found->second;
}

Stretches::Replay& Stretches::replay(const Instruction& first, const Task& task) {
  return replays_[{&first, task.kind(), task.places[graph::kSlot]}];
}

}  // namespace braid::executor
