#pragma once

#include <unordered_map>
#include <vector>

#include "braid/device/stream.h"
#include "braid/graph/graph.h"

namespace braid::executor {

/// When the device ran one node, on the clock of `now_seconds`.
struct NodeTiming {
  const graph::Node* node = nullptr;
  double begin = 0;
  double end = 0;
};

/// The events around a schedule's nodes and waits, which become times once it has run.
class Stopwatch {
 public:
  /// No nodes stand for a wait of the compute stream. Several are a graph, inside which an event
  /// would cost more than it tells: they share its time as they took it when last timed alone.
  void add(std::vector<const graph::Node*> nodes, EventPtr begin, EventPtr end) {
    laps_.push_back({std::move(nodes), std::move(begin), std::move(end)});
  }

  /// Adds to `spans` and `waited_seconds`. The host has just waited for the `last` event.
  void read(const Event& last, std::vector<NodeTiming>& spans, double& waited_seconds);
  void reset() { laps_.clear(); }

 private:
  struct Lap {
    std::vector<const graph::Node*> nodes;
    EventPtr begin, end;
  };

  std::vector<Lap> laps_;
  std::unordered_map<const graph::Node*, double> seconds_alone_;
};

}  // namespace braid::executor
