#include <algorithm>
#include <map>
#include <numeric>

#include "braid/ops/mhc.h"
#include "braid/passes/passes.h"
#include "braid/passes/uses.h"

namespace braid::passes {
namespace {

/// By value: whether the backward pass recomputes it, so that the forward pass need not keep it.
using Dropped = std::vector<bool>;

/// Keeps the values that cannot be recomputed after all.
void keep_unrecomputable(const Graph& graph, const std::vector<Uses>& uses, Dropped& dropped) {
  for (ValueId id = 0; id < std::ssize(dropped); ++id) {
    const graph::Value& value = graph.values[id];
    if (value.storage != Storage::Arena) dropped[id] = false;
    if (value.base == kAbsent) continue;
    // More than one node writes aliased memory, so what was computed from it must be kept too.
    dropped[id] = dropped[value.base] = false;
    if (value.storage != Storage::Arena) continue;
    for (const size_t reader : uses[value.base].readers) {
      for (const ValueId output : graph.nodes[reader].outputs) {
        if (output != kAbsent) dropped[output] = false;
      }
    }
  }
}

/// Drops the values that stay within a layer, but not in the last `kept` layers. The head is one.
Dropped within_layers(const Graph& graph, const std::vector<Uses>& uses, int kept) {
  const auto layer_of = [&](size_t node) { return graph.nodes[node].scope.layer; };
  int last = 0;
  for (size_t node = 0; node < graph.nodes.size(); ++node) last = std::max(last, layer_of(node));
  Dropped dropped(uses.size());
  for (size_t id = 0; id < uses.size(); ++id) {
    const std::optional<size_t> writer = uses[id].writer;
    if (!writer || graph.nodes[*writer].segment != Segment::Forward ||
        layer_of(*writer) > last - kept) {
      continue;
    }
    dropped[id] = std::all_of(uses[id].readers.begin(), uses[id].readers.end(),
                              [&](size_t reader) { return layer_of(reader) == layer_of(*writer); });
  }
  return dropped;
}

Dropped within_spans(const Graph& graph, const std::vector<Uses>& uses) {
  const auto is_saved = [&](ValueId id) {
    return id != kAbsent && graph.values[id].storage == Storage::Arena &&
           !uses[id].readers.empty() && is_backward(graph.nodes[uses[id].readers.back()].segment);
  };
  struct Chunk {
    std::vector<const Node*> nodes;
    std::vector<Boundary> boundaries;
    int64_t others = 0;
  };
  std::map<int, Chunk> chunks;
  for (const Node& node : graph.nodes) {
    if (node.segment != Segment::Forward) continue;
    auto& [nodes, boundaries, others] = chunks[node.scope.chunk];
    int64_t bytes = 0;
    for (const ValueId id : node.outputs) bytes += is_saved(id) ? graph.values[id].bytes() : 0;
    if (op_as<ops::MhcBoundary>(node) == nullptr) {
      others += bytes;
      continue;
    }
    nodes.push_back(&node);
    boundaries.push_back({bytes, others});
  }
  Dropped dropped(uses.size());
  for (const auto& [index, chunk] : chunks) {
    const std::vector<bool> kept = choose_kept(chunk.boundaries);
    for (size_t i = 0; i < chunk.nodes.size(); ++i) {
      for (const ValueId id : chunk.nodes[i]->outputs) {
        if (id != kAbsent) dropped[id] = !kept[i];
      }
    }
  }
  return dropped;
}

}  // namespace

// At a kept boundary, the backward pass holds what other ops saved before it, the earlier kept
// boundaries, and the recomputed span. For a given peak, the longest spans that fit are best.
std::vector<bool> choose_kept(std::span<const Boundary> boundaries) {
  std::vector<bool> kept(boundaries.size());
  const auto fits = [&](int64_t peak) {
    int64_t held = 0;
    int64_t span = 0;
    for (size_t i = 0; i < boundaries.size(); ++i) {
      const Boundary& here = boundaries[i];
      if (here.others_before + held + span + here.bytes > peak) return false;
      const bool is_last = i + 1 == boundaries.size();
      kept[i] = is_last || boundaries[i + 1].others_before + held + span + here.bytes +
                                   boundaries[i + 1].bytes >
                               peak;
      held += kept[i] ? here.bytes : 0;
      span = kept[i] ? 0 : span + here.bytes;
    }
    return true;
  };
  int64_t too_low = -1;
  int64_t enough = INT64_MAX;
  while (too_low + 1 < enough) {
    const int64_t peak = std::midpoint(too_low, enough);
    (fits(peak) ? enough : too_low) = peak;
  }
  fits(enough);
  return kept;
}

void recompute(Graph& graph, Recompute mode, bool follows_at_once) {
  if (mode == Recompute::None) return;
  const std::vector<Uses> uses = find_uses(graph);
  Dropped dropped = mode == Recompute::Mhc ? within_spans(graph, uses)
                                           : within_layers(graph, uses, follows_at_once ? 2 : 0);
  keep_unrecomputable(graph, uses, dropped);
  insert_recomputation(graph, uses, dropped, Recomputed::Once);
}

}  // namespace braid::passes
