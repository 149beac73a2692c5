#include "braid/executor/executor.h"

#include <cmath>
#include <utility>

namespace braid::executor {

using graph::ValueId;
using kernels::View;

Executor::Executor(const Program& program, backend::Backend& backend, Pool& pool,
                   GroupCollectives groups, bool poisons)
    : program_(program),
      kernels_(backend.kernels()),
      tuner_(backend.tuner()),
      groups_(std::move(groups)),
      poisons_(poisons),
      upload_buffer_(backend.device(), "a step's tokens"),
      download_buffer_(backend.device(), "what a step gives to the host"),
      stretches_(program),
      compute_(backend.make_compute_stream(program.target.threads)),
      copies_(backend.device().make_stream()) {
  for (const Allocation& allocation : program_.allocations) {
    allocations_.push_back(pool.allocate(allocation.name, allocation.bytes));
  }
  // A host page lies on the NUMA node of the thread that first touches it, so the kernels do that.
  compute_->launch([this] {
    for (size_t i = 0; i < allocations_.size(); ++i) {
      if (i != Program::kArena && program_.allocations[i].storage != graph::Storage::Cache)
        kernels_.fill({allocations_[i], DType::U8, program_.allocations[i].bytes, 1}, 0);
    }
  });
  const Range arena{0, program_.allocations[Program::kArena].bytes};
  enqueue_poison(*compute_, {&arena, 1}, {});
  compute_->synchronize();
}

struct Executor::Streams {
  EventPtr record(size_t index) const { return executor.mark(executor.stream(index)); }
  void wait(size_t index, EventPtr event) const {
    executor.wait(executor.stream(index), std::move(event));
  }

  Executor& executor;
};

Outcome Executor::run(std::span<const Task> schedule, const Request& request) {
  tap_buffers_.emplace(program_, schedule, request.taps, download_buffer_);
  is_timed_ = request.is_timed;
  uses_graphs_ = request.uses_graphs && !tap_buffers_->taps_nodes();
  tunes_ = request.tunes;
  if (tunes_) stretches_.forget_replays();
  stopwatch_.reset();
  marks_.clear();
  upload(request);
  download(request.taps, Tap::BeforeRun);
  touch(*compute_).wait(copies_->record());

  Streams streams{*this};
  graph::StreamOrder order(streams);
  for (const Task& task : schedule) {
    if (task.segment == graph::Segment::Update && update_hold_)
      touch(*compute_).wait(std::exchange(update_hold_, {}));
    enqueue(order, task);
  }
  order.end_schedule();
  copies_->wait(mark(*compute_));
  download(request.taps, Tap::AfterRun);
  const EventPtr last = copies_->record();
  last->synchronize();
  Outcome outcome{tap_buffers_->readings()};
  stopwatch_.read(*last, outcome.spans, outcome.waited_seconds);
  return outcome;
}

Address Executor::address(ValueId id, const graph::Places& places) const {
  const Placement& placement = program_.placements.at(id);
  const int64_t offset = placement.offset_bytes;
  return allocations_[placement.allocation] + offset +
         (placement.allocation == Program::kArena ? program_.shift(offset, places) : 0);
}

int64_t Executor::sent_bytes() const {
  int64_t bytes = 0;
  for (const comm::Collectives* group : groups_) {
    if (group != nullptr) bytes += group->sent_bytes();
  }
  return bytes;
}

comm::Crossing Executor::crossing() const {
  comm::Crossing total;
  for (const comm::Collectives* group : groups_) {
    if (group != nullptr) total += group->crossing();
  }
  return total;
}

void Executor::upload(const Request& request) {
  int64_t total = 0;
  for (const auto& entry : request.inputs) total += std::ssize(entry.second) * size_of(DType::I32);
  Address next = upload_buffer_.reserve(total);
  for (const auto& [id, elements] : request.inputs) {
    const std::span<const std::byte> bytes = std::as_bytes(std::span(elements));
    std::copy(bytes.begin(), bytes.end(), PinnedBuffer::on_host(next, std::ssize(bytes)).begin());
    copies_->copy(std::exchange(next, next + std::ssize(bytes)), address(id), std::ssize(bytes));
  }
}

void Executor::download(const Taps& taps, Tap when) {
  for (const auto& [id, tap] : taps) {
    if (tap != when) continue;
    const View& to = tap_buffers_->readings().at(id).view;
    copies_->copy(address(id), to.address, to.bytes());
  }
}

Stream& Executor::stream(size_t index) const {
  return index == graph::kComputeStream ? *compute_ : groups_.at(index - 1)->stream();
}

// Poisoning waits for no more than the next instruction does, so it hides no race between streams.
void Executor::enqueue(graph::StreamOrder<Streams>& order, const Task& task) {
  std::span<const Range> dead;
  order.begin_task(task.segment, task.places);
  for (std::span<const Instruction> rest = program_.segment(task); !rest.empty();) {
    const Instruction& first = rest.front();
    Stream& own = stream(stream_of(first.node));
    size_t count = uses_graphs_ ? stretches_.length_at(first) : 0;
    order.launch(stream_of(first.node), first.waits_for, [&] {
      if (enqueue_poison(own, dead, task.places) && &own != compute_.get())
        wait(*compute_, mark(own));
      if (count == 0 || !replay(rest.first(count), task)) {
        enqueue_launch(own, first, task);
        count = 1;
      }
      dead = rest[count - 1].dead_after;
      if (graph::is_transfer(task.segment))
        enqueue_poison(own, std::exchange(dead, {}), task.places);
    });
    for (size_t i = 1; i < count; ++i) order.launch(graph::kComputeStream, {}, [] {});
    rest = rest.subspan(count);
  }
  order.end_task();
  enqueue_poison(*compute_, dead, task.places);
}

/// Launches the stretch as a graph. Returns false, and launches nothing, if it is not warm yet.
bool Executor::replay(std::span<const Instruction> stretch, const Task& task) {
  Stretches::Replay& kept = stretches_.replay(stretch.front(), task);
  if (!std::exchange(kept.is_warm, true)) return false;
  if (!kept.launch) {
    // An op that reads these without being dynamic then spoils the results, and does not lag.
    Task timeless = task;
    timeless.arguments.loss_weight = NAN;
    timeless.arguments.learning_rate = NAN;
    kept.launch = compute_->capture([this, stretch, timeless] {
      std::span<const Range> dead;
      for (const Instruction& instruction : stretch) {
        enqueue_poison(*compute_, std::exchange(dead, instruction.dead_after), timeless.places);
        if (instruction.runs_in(timeless)) launch(*compute_, instruction, timeless);
      }
    });
  }
  std::vector<const graph::Node*> nodes;
  for (const Instruction& instruction : stretch) {
    if (instruction.runs_in(task)) nodes.push_back(&instruction.node);
  }
  const EventPtr begin = is_timed_ && !nodes.empty() ? mark(*compute_) : nullptr;
  touch(*compute_);
  kept.launch();
  if (begin) stopwatch_.add(std::move(nodes), begin, mark(*compute_));
  return true;
}

void Executor::launch(Stream& stream, const Instruction& instruction, const Task& task) {
  touch(stream).launch([this, &instruction, task] {
    const graph::Node& node = instruction.node;
    const graph::ProcessGroup* group =
        node.op->communicates() ? node.op->process_group() : node.op->driven_group();
    node.op->run({kernels_, views(node.inputs, task), views(node.outputs, task), node.accumulates,
                  allocations_[Program::kArena] + instruction.workspace_offset, task.arguments,
                  program_.part, group != nullptr ? groups_.at(group->id) : nullptr});
  });
}

void Executor::enqueue_launch(Stream& stream, const Instruction& instruction, const Task& task) {
  if (!instruction.runs_in(task)) return;
  const EventPtr begin = is_timed_ ? mark(stream) : nullptr;
  tuner_.set_timing(tunes_ && !instruction.node.op->is_dynamic());
  launch(stream, instruction, task);
  tuner_.set_timing(false);
  if (begin) stopwatch_.add({&instruction.node}, begin, mark(stream));
  for (const ValueId id : instruction.node.outputs) enqueue_tap(stream, id, task);
}

void Executor::enqueue_tap(Stream& stream, ValueId id, const Task& task) {
  if (tap_buffers_->has(id, Tap::Written)) {
    const View from = view(id, task);
    copies_->wait(mark(stream));
    copies_->copy(from.address, tap_buffers_->take(id, from.rows).address, from.bytes());
    touch(stream).wait(copies_->record());
  } else if (tap_buffers_->has(id, Tap::StreamSimilarity)) {
    const View from = view(id, task);
    const auto streams = static_cast<int>(program_.values[id].shape.at(1).size);
    touch(stream).launch([this, from, streams, to = tap_buffers_->take(id, from.rows)] {
      kernels_.stream_similarity(from, streams, to);
    });
  }
}

// Returns whether any bytes are poisoned. A float with all bits set is a NaN in any width.
bool Executor::enqueue_poison(Stream& stream, std::span<const Range> dead,
                              const graph::Places& places) {
  if (!poisons_) return false;
  for (const Range bytes : dead) {
    touch(stream).fill_bytes(
        allocations_[Program::kArena] + bytes.begin + program_.shift(bytes.begin, places),
        bytes.size(), 0xFF);
  }
  return !dead.empty();
}

/// Has `stream` wait for `event`, unless it is null. The compute stream's waits are timed.
void Executor::wait(Stream& stream, EventPtr event) {
  if (!event) return;
  const EventPtr begin = is_timed_ && &stream == compute_.get() ? mark(stream) : nullptr;
  touch(stream).wait(std::move(event));
  if (begin) stopwatch_.add({}, begin, mark(stream));
}

/// Returns an event at the stream's end. One node's end serves as the next node's beginning.
EventPtr Executor::mark(Stream& stream) {
  EventPtr& event = marks_[&stream];
  if (!event) event = stream.record();
  return event;
}

/// Notes that the stream is about to get more work.
Stream& Executor::touch(Stream& stream) {
  marks_[&stream].reset();
  return stream;
}

View Executor::view(ValueId id, const Task& task) const {
  if (id == graph::kAbsent) return {};
  return program_.placements[id].view(task.arguments, address(id, task.places));
}

std::vector<View> Executor::views(const std::vector<ValueId>& ids, const Task& task) const {
  std::vector<View> result(ids.size());
  for (size_t i = 0; i < ids.size(); ++i) result[i] = view(ids[i], task);
  return result;
}

}  // namespace braid::executor
