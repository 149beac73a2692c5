#include "braid/executor/executor.h"

#include <map>
#include <utility>

#include "braid/base/units.h"
#include "braid/kernels/elementwise.h"
#include "braid/kernels/threads.h"

namespace braid::executor {
namespace {

void wait_for_any(Stream& stream, Event event) {
  if (event.valid()) stream.wait(std::move(event));
}

}  // namespace

Executor::Executor(const Program& program, memory::Pool& pool, Communicators communicators,
                   bool poisons)
    : program_(program),
      communicators_(std::move(communicators)),
      poisons_(poisons),
      transfers_(program.slots) {
  for (const Block& block : program_.blocks) {
    blocks_.push_back(pool.allocate(block.name, block.bytes));
  }
  for (comm::Communicator* communicator : communicators_) {
    // Poisoning is the only kernel on those streams.
    if (communicator != nullptr) communicator->stream().enqueue([] { kernels::use_threads(1); });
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
  for (const Task& task : schedule) {
    graph::is_transfer(task.segment) ? enqueue_transfer(task, spans != nullptr, probe)
                                     : enqueue(task, spans != nullptr, probe);
  }
  for (Event& transfer : transfers_) wait_for_any(compute_, std::exchange(transfer, {}));
  compute_.synchronize();
  if (spans != nullptr) spans->insert(spans->end(), spans_.begin(), spans_.end());
}

Address Executor::address(graph::ValueId id, int64_t slot) const {
  const Placement& placement = program_.placements.at(id);
  const int64_t offset = placement.offset_bytes;
  return blocks_[placement.block] + offset +
         (placement.block == Program::kArena ? program_.shift(offset, slot) : 0);
}

int64_t Executor::sent_bytes() const {
  int64_t bytes = 0;
  for (const comm::Communicator* communicator : communicators_) {
    if (communicator != nullptr) bytes += communicator->sent_bytes();
  }
  return bytes;
}

comm::Communicator* Executor::communicator_of(const graph::Node& node) const {
  return node.op->communicates() ? communicators_.at(node.op->channel()->id) : nullptr;
}

void Executor::enqueue(const Task& task, bool timed, const Probe& probe) {
  const std::vector<Instruction>& segment = program_.segment(task.segment);
  wait_for_any(compute_, std::exchange(transfers_.at(task.slot), {}));
  std::vector<Event> finished(segment.size());
  std::map<size_t, Event> last_collectives;  // By stream.
  std::span<const Range> dead;
  for (size_t i = 0; i < segment.size(); ++i) {
    const Instruction& instruction = segment[i];
    comm::Communicator* communicator = communicator_of(instruction.node);
    Stream& stream = communicator == nullptr ? compute_ : communicator->stream();
    if (communicator != nullptr) stream.wait(compute_.record());
    for (const size_t collective : instruction.waits_for) stream.wait(finished[collective]);
    // The poison waits for no more than the next instruction does, so the streams still race.
    if (enqueue_poison(stream, dead, task.slot) && communicator != nullptr)
      compute_.wait(stream.record());
    enqueue_launch(stream, instruction, task, timed, probe);
    if (communicator != nullptr)
      last_collectives[stream_of(instruction.node)] = finished[i] = stream.record();
    dead = instruction.leaves_dead;
  }
  for (const auto& entry : last_collectives) compute_.wait(entry.second);
  enqueue_poison(compute_, dead, task.slot);
}

void Executor::enqueue_transfer(const Task& task, bool timed, const Probe& probe) {
  for (const Instruction& instruction : program_.segment(task.segment)) {
    Stream& stream = communicator_of(instruction.node)->stream();
    stream.wait(compute_.record());
    wait_for_any(stream, transfers_.at(task.slot));
    enqueue_launch(stream, instruction, task, timed, probe);
    enqueue_poison(stream, instruction.leaves_dead, task.slot);
    transfers_[task.slot] = stream.record();
  }
}

void Executor::enqueue_launch(Stream& stream, const Instruction& instruction, const Task& task,
                              bool timed, const Probe& probe) {
  if (instruction.node.only_last && !task.arguments.is_last) return;
  Span* span = timed ? &spans_.emplace_back() : nullptr;
  stream.enqueue([this, &instruction, &probe, task, span] {
    const graph::Node& node = instruction.node;
    const double begin = now_seconds();
    const std::vector<kernels::View> out = views(node.outputs, task);
    node.op->run({views(node.inputs, task), out, node.accumulates,
                  blocks_[Program::kArena] + instruction.workspace_offset, task.arguments,
                  program_.part, communicator_of(node)});
    if (span != nullptr) *span = {&node, begin, now_seconds()};
    for (size_t i = 0; probe && i < out.size(); ++i) probe(node.outputs[i], out[i]);
  });
}

bool Executor::enqueue_poison(Stream& stream, std::span<const Range> dead, int64_t slot) {
  if (!poisons_) return false;
  for (const Range bytes : dead) {
    stream.enqueue(
        [this, bytes, slot] { poison(bytes.shifted(program_.shift(bytes.begin, slot))); });
  }
  return !dead.empty();
}

// With all bits set, it is a NaN in any width.
void Executor::poison(Range bytes) const {
  kernels::fill(
      {blocks_[Program::kArena] + bytes.begin, DType::F32, bytes.size() / size_of(DType::F32), 1},
      std::bit_cast<float>(~uint32_t{0}));
}

std::vector<kernels::View> Executor::views(const std::vector<graph::ValueId>& ids,
                                           const Task& task) const {
  std::vector<kernels::View> result(ids.size());
  for (size_t i = 0; i < ids.size(); ++i) {
    if (ids[i] == graph::kAbsent) continue;
    result[i] = program_.placements[ids[i]].view(task.arguments, address(ids[i], task.slot));
  }
  return result;
}

}  // namespace braid::executor
