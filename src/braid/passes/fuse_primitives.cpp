#include <set>

#include "braid/ops/fused.h"
#include "braid/passes/passes.h"
#include "braid/passes/uses.h"

namespace braid::passes {
namespace {

using ops::Primitive;

/// The views, and the values that have views. More than one node may write their memory.
std::set<ValueId> find_aliased(const Graph& graph) {
  std::set<ValueId> aliased;
  for (ValueId id = 0; id < std::ssize(graph.values); ++id) {
    if (graph.values[id].base != kAbsent) aliased.insert({id, graph.values[id].base});
  }
  return aliased;
}

/// Whether the value is an activation without aliases, which only its own readers can observe.
bool is_private(const Graph& graph, const std::set<ValueId>& aliased, ValueId id) {
  return graph.values[id].storage == Storage::Arena && !aliased.contains(id);
}

/// Dead code elimination, such as of the gradient of a constant.
void drop_unread(Graph& graph, const std::set<ValueId>& aliased) {
  std::vector<bool> is_read(graph.values.size());
  for (auto node = graph.nodes.rbegin(); node != graph.nodes.rend(); ++node) {
    const bool may_go = op_as<Primitive>(*node) != nullptr ||
                        (node->segment == Segment::Backward && !node->op->communicates() &&
                         node->op->driven_group() == nullptr);
    if (may_go && std::all_of(node->outputs.begin(), node->outputs.end(), [&](ValueId id) {
          return id == kAbsent || (is_private(graph, aliased, id) && !is_read[id]);
        })) {
      node->op.reset();
      continue;
    }
    for (const ValueId id : node->inputs) {
      if (id != kAbsent) is_read[id] = true;
    }
  }
  erase_empty_nodes(graph);
}

/// For each node, the index of the first node in its kernel. A kernel is a run of neighbouring
/// primitives with the same rows, so no node moves.
std::vector<size_t> find_kernels(const Graph& graph, Fusing fusing) {
  std::vector<size_t> firsts(graph.nodes.size());
  std::set<ValueId> written;
  std::set<int64_t> widths;
  const auto shape_of = [&](ValueId id) -> const Shape& { return graph.values[id].shape; };
  const auto joins = [&](const Node& node, const Node& last) {
    const auto* op = op_as<Primitive>(node);
    if (fusing == Fusing::Apart || op == nullptr || op_as<Primitive>(last) == nullptr ||
        node.segment != last.segment || node.scope.sublayer != last.scope.sublayer ||
        node.scope.chunk != last.scope.chunk)
      return false;
    const Shape& own = shape_of(node.outputs[0]);
    const Shape& other = shape_of(last.outputs[0]);
    if (own.empty() || other.empty() || own[0].size != other[0].size ||
        own[0].axis != other[0].axis)
      return false;
    // RepeatRow reads all rows of its operand, so the operand must be complete.
    if (op->opcode == kernels::fused::Opcode::RepeatRow && written.contains(node.inputs[0]))
      return false;
    return widths.contains(columns_of(own)) ||
           std::any_of(node.inputs.begin(), node.inputs.end(), [&](ValueId id) {
             return id != kAbsent && widths.contains(columns_of(shape_of(id)));
           });
  };
  for (size_t i = 0; i < firsts.size(); ++i) {
    const Node& node = graph.nodes[i];
    firsts[i] = i > 0 && joins(node, graph.nodes[i - 1]) ? firsts[i - 1] : i;
    if (firsts[i] == i) written.clear(), widths.clear();
    if (op_as<Primitive>(node) == nullptr) continue;
    written.insert(node.outputs[0]);
    widths.insert(columns_of(shape_of(node.outputs[0])));
    for (const ValueId id : node.inputs) {
      if (id != kAbsent) widths.insert(columns_of(shape_of(id)));
    }
  }
  return firsts;
}

/// Has the backward primitives recompute values that a forward kernel would store only for them.
void recompute_intermediates(Graph& graph, const std::set<ValueId>& aliased) {
  const std::vector<Uses> uses = find_uses(graph);
  const std::vector<size_t> kernels = find_kernels(graph, Fusing::Together);
  std::vector<bool> dropped(uses.size());
  for (size_t i = 0; i < graph.nodes.size(); ++i) {
    const Node& node = graph.nodes[i];
    if (node.segment != Segment::Forward || op_as<Primitive>(node) == nullptr) continue;
    const ValueId id = node.outputs[0];
    const auto can_do_without = [&](size_t reader) {
      return kernels[reader] == kernels[i] || (graph.nodes[reader].segment == Segment::Backward &&
                                               op_as<Primitive>(graph.nodes[reader]) != nullptr);
    };
    dropped[id] = is_private(graph, aliased, id) &&
                  std::all_of(uses[id].readers.begin(), uses[id].readers.end(), can_do_without) &&
                  std::none_of(node.inputs.begin(), node.inputs.end(),
                               [&](ValueId in) { return aliased.contains(in); });
  }
  insert_recomputation(graph, uses, dropped, Recomputed::PerKernel);
}

}  // namespace

void fuse_primitives(Graph& graph, Fusing fusing) {
  const std::set<ValueId> aliased = find_aliased(graph);
  drop_unread(graph, aliased);
  if (fusing == Fusing::Together) recompute_intermediates(graph, aliased);
  drop_unread(graph, aliased);

  const std::vector<size_t> kernels = find_kernels(graph, fusing);
  const std::vector<Uses> uses = find_uses(graph);
  const std::vector<Node> nodes = std::exchange(graph.nodes, {});
  for (size_t first = 0, end = 0; first < nodes.size(); first = end) {
    while (end < nodes.size() && kernels[end] == first) ++end;
    const auto is_stored = [&](ValueId id) {
      return !is_private(graph, aliased, id) || uses[id].readers.back() >= end;
    };
    graph.nodes.push_back(
        op_as<Primitive>(nodes[first]) == nullptr
            ? nodes[first]
            : ops::fuse(graph, std::span(nodes).subspan(first, end - first), is_stored));
  }
}

}  // namespace braid::passes
