#include "braid/executor/tap_buffers.h"

#include <utility>

#include "braid/kernels/workspace_allocator.h"

namespace braid::executor {

using graph::ValueId;
using kernels::View;

TapBuffers::TapBuffers(const Program& program, std::span<const Task> schedule, Taps taps,
                       PinnedBuffer& buffer)
    : program_(program), taps_(std::move(taps)) {
  for (const auto& [id, tap] : taps_) {
    if (tap == Tap::BeforeRun || tap == Tap::AfterRun)
      readings_[id] = {program.placements[id].extent};
  }
  taps_nodes_ = readings_.size() < taps_.size();
  for (const Task& task : taps_nodes_ ? schedule : schedule.first(0)) {
    for (const Instruction& instruction : program.segment(task)) {
      for (const ValueId id : instruction.node.outputs) {
        const bool is_similarity = has(id, Tap::StreamSimilarity);
        if (!instruction.runs_in(task) || !(is_similarity || has(id, Tap::Written))) continue;
        View view = program.placements[id].view(task.arguments);
        if (is_similarity) view = {{}, DType::F64, view.rows, 1};
        if (concatenates(id)) view.rows += readings_[id].view.rows;
        readings_[id] = {view};
      }
    }
  }
  const auto place_from = [&](Address base) {
    kernels::WorkspaceAllocator allocator(base);
    for (auto& entry : readings_)
      entry.second.view.address = allocator.bytes(entry.second.view.bytes());
    return allocator.used();
  };
  place_from(buffer.reserve(place_from({})));
}

View TapBuffers::take(ValueId id, int64_t rows) {
  const int64_t first =
      concatenates(id) ? std::exchange(taken_rows_[id], taken_rows_[id] + rows) : 0;
  return readings_.at(id).view.slice({first, first + rows});
}

}  // namespace braid::executor
