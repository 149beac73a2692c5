#include "braid/executor/stopwatch.h"

#include <algorithm>

namespace braid::executor {

void Stopwatch::read(const Event& last, std::vector<NodeTiming>& spans, double& waited_seconds) {
  const auto weight = [&](const graph::Node* node) { return std::max(seconds_alone_[node], 1e-9); };
  for (const Lap& lap : laps_) {
    double begin = lap.begin->seconds(last);
    const double end = lap.end->seconds(last);
    const double seconds = end - begin;
    if (lap.nodes.empty()) waited_seconds += seconds;
    if (lap.nodes.size() == 1) seconds_alone_[lap.nodes.front()] = seconds;
    double total = 0;
    for (const graph::Node* node : lap.nodes) total += weight(node);
    for (const graph::Node* node : lap.nodes) {
      spans.push_back(
          {node, begin, node == lap.nodes.back() ? end : begin + seconds * weight(node) / total});
      begin = spans.back().end;
    }
  }
}

}  // namespace braid::executor
