#pragma once

#include <algorithm>
#include <map>

#include "braid/device/pinned_buffer.h"
#include "braid/executor/program.h"

namespace braid::executor {

/// A request to copy a value to the host during a run of a schedule.
enum class Tap : uint8_t {
  BeforeRun,        ///< The value before the schedule runs.
  AfterRun,         ///< The value after the schedule has run.
  Written,          ///< The value as nodes write it. Micro-batches' token rows are concatenated.
  StreamSimilarity  ///< The stream_similarity of each token's mHC streams, for all micro-batches.
};
using Taps = std::map<graph::ValueId, Tap>;

/// The data that a tap has copied to the host. It lasts until the executor runs again.
struct Reading {
  kernels::View view;  ///< In pinned memory.

  /// T must be the C++ type of the view's dtype.
  template <class T>
  std::vector<T> elements() const {
    std::vector<T> all(view.size());
    const std::span<std::byte> bytes = PinnedBuffer::on_host(view.address, view.bytes());
    std::copy(bytes.begin(), bytes.end(), std::as_writable_bytes(std::span(all)).begin());
    return all;
  }
};
using Readings = std::map<graph::ValueId, Reading>;

/// Lays out the readings of one schedule's taps in pinned memory.
class TapBuffers {
 public:
  TapBuffers(const Program& program, std::span<const Task> schedule, Taps taps,
             PinnedBuffer& buffer);

  bool has(graph::ValueId id, Tap tap) const { return taps_.contains(id) && taps_.at(id) == tap; }
  /// Whether some values are taken as nodes write them.
  bool taps_nodes() const { return taps_nodes_; }
  /// Returns the pinned memory for the next `rows` of a value.
  kernels::View take(graph::ValueId id, int64_t rows);
  const Readings& readings() const { return readings_; }

 private:
  bool concatenates(graph::ValueId id) const { return counts_tokens(program_.placements[id].rows); }

  const Program& program_;
  Taps taps_;
  bool taps_nodes_ = false;
  Readings readings_;
  std::map<graph::ValueId, int64_t> taken_rows_;
};

}  // namespace braid::executor
