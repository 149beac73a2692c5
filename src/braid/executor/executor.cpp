#include "braid/executor/executor.h"

#include "braid/base/units.h"
#include "braid/kernels/elementwise.h"
#include "braid/kernels/threads.h"

namespace braid::executor {

Executor::Executor(Program program, memory::Pool& pool, comm::Communicator& communicator,
                   bool poisons)
    : program_(std::move(program)), communicator_(communicator), poisons_(poisons) {
  for (const Block& block : program_.blocks) {
    blocks_.push_back(pool.allocate(block.name, block.bytes));
  }
  compute_.call([this] {
    kernels::use_threads(program_.threads);
    // A page lies near the thread that touches it first. The arena's are left to the kernels.
    for (size_t i = 0; i < blocks_.size(); ++i) {
      if (i != Program::kArena)
        kernels::fill({blocks_[i], DType::U8, program_.blocks[i].bytes, 1}, 0);
    }
    if (poisons_) poison({0, program_.blocks[Program::kArena].bytes});
  });
}

void Executor::run(std::span<const Task> schedule, std::vector<Span>* spans, const Probe& probe) {
  spans_.clear();
  for (const Task& task : schedule) enqueue(task, spans != nullptr, probe);
  compute_.synchronize();
  if (spans != nullptr) spans->insert(spans->end(), spans_.begin(), spans_.end());
}

// With all bits set, it is a NaN in any width.
void Executor::poison(Range bytes) const {
  kernels::fill(
      {blocks_[Program::kArena] + bytes.begin, DType::F32, bytes.size() / size_of(DType::F32), 1},
      std::bit_cast<float>(~uint32_t{0}));
}

Address Executor::address(graph::ValueId id) const {
  const Placement& placement = program_.placements.at(id);
  return blocks_[placement.block] + placement.offset_bytes;
}

void Executor::enqueue(const Task& task, bool timed, const Probe& probe) {
  const std::vector<Instruction>& segment = program_.segment(task.segment);
  Stream& communication = communicator_.stream();
  std::vector<Event> finished(segment.size());
  Event last_collective;
  std::span<const Range> dead;
  for (size_t i = 0; i < segment.size(); ++i) {
    const Instruction& instruction = segment[i];
    Span* span = timed ? &spans_.emplace_back() : nullptr;
    const auto work = [this, &instruction, &probe, task, span] {
      const double begin = now_seconds();
      launch(instruction, task.arguments);
      if (span != nullptr) *span = {&instruction.node, begin, now_seconds()};
      if (!probe) return;
      const std::vector<graph::ValueId>& outputs = instruction.node.outputs;
      const std::vector<kernels::View> written = views(outputs, task.arguments.tokens);
      for (size_t output = 0; output < outputs.size(); ++output)
        probe(outputs[output], written[output]);
    };
    if (instruction.node.op->communicates()) {
      communication.wait(compute_.record());
      if (enqueue_poison(communication, dead)) compute_.wait(communication.record());
      communication.enqueue(work);
      last_collective = finished[i] = communication.record();
    } else {
      if (instruction.waits_for) compute_.wait(finished[*instruction.waits_for]);
      enqueue_poison(compute_, dead);
      compute_.enqueue(work);
    }
    dead = instruction.leaves_dead;
  }
  if (last_collective.valid()) compute_.wait(last_collective);
  enqueue_poison(compute_, dead);
}

// It waits for no more than the next instruction does, so the streams race as they would without
// it.
bool Executor::enqueue_poison(Stream& stream, std::span<const Range> dead) {
  if (!poisons_) return false;
  for (const Range bytes : dead) stream.enqueue([this, bytes] { poison(bytes); });
  return !dead.empty();
}

void Executor::launch(const Instruction& instruction, const graph::Arguments& arguments) const {
  const graph::Node& node = instruction.node;
  node.op->run({views(node.inputs, arguments.tokens), views(node.outputs, arguments.tokens),
                node.accumulates, blocks_[Program::kArena] + instruction.workspace_offset,
                arguments, communicator_});
}

std::vector<kernels::View> Executor::views(const std::vector<graph::ValueId>& ids,
                                           Range tokens) const {
  std::vector<kernels::View> result(ids.size());
  for (size_t i = 0; i < ids.size(); ++i) {
    if (ids[i] == graph::kAbsent) continue;
    const Placement& placement = program_.placements[ids[i]];
    result[i] = placement.extent;
    result[i].address = address(ids[i]);
    if (placement.by_token) {
      result[i] = result[i].slice(placement.is_input ? tokens : Range{0, tokens.size()});
    }
  }
  return result;
}

}  // namespace braid::executor
