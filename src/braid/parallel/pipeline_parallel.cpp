#include "braid/parallel/pipeline_parallel.h"

#include <algorithm>
#include <map>
#include <numeric>

#include "braid/ops/collectives.h"
#include "braid/ops/sums.h"

namespace braid::parallel {
namespace {

/// Fills the stages from the last, each up to a cost of `most`. Empty if the sublayers do not fit.
std::vector<int> fill_stages(std::span<const double> costs, int stages, double most) {
  std::vector<int> firsts(stages);
  int next = static_cast<int>(costs.size());
  for (int stage = stages - 1; stage >= 0; --stage) {
    const int end = next;
    for (double cost = 0; next > stage && (cost += costs[next - 1]) <= most;) --next;
    if (next == end) return {};
    firsts[stage] = next;
  }
  return next == 0 ? firsts : std::vector<int>{};
}

/// Takes a whole model's nodes out of a graph, and puts those of some pieces back.
class PieceCutter {
 public:
  PieceCutter(Graph& graph, std::span<const int> first_sublayers)
      : graph_(graph),
        first_sublayers_(first_sublayers),
        nodes_(std::exchange(graph.nodes, {})),
        uses_(graph.values.size()) {
    for (const Node& node : nodes_) {
      for (const ValueId id : node.inputs) {
        if (id != kAbsent) uses_[id].readers.insert(piece_of(node));
      }
      for (const ValueId id : node.outputs) {
        if (id != kAbsent && !node.inputs.empty()) uses_[id].writer = piece_of(node);
      }
    }
  }

  std::set<ValueId> tied_weights() const {
    std::set<ValueId> tied;
    for (ValueId id = 0; id < std::ssize(uses_); ++id) {
      if (graph_.values[id].storage == Storage::Parameter && uses_[id].readers.size() > 1)
        tied.insert(id);
    }
    return tied;
  }

  void add(int piece, int chunk, const ops::PipelinePeer& before, const ops::PipelinePeer& after) {
    graph_.scope =
        std::ranges::find(nodes_, piece, [&](const Node& node) { return piece_of(node); })->scope;
    graph_.scope.chunk = chunk;
    graph_.segment = Segment::Receive;
    copies_.clear();
    std::vector<ValueId> incoming = entering(piece);
    define(incoming);
    if (!incoming.empty()) ops::receive(graph_.tensors(incoming), before);
    for (Node node : nodes_) {
      if (node.inputs.empty() ? !uses_[node.outputs[0]].readers.contains(piece)
                              : piece_of(node) != piece)
        continue;
      if (node.scope.sublayer > graph_.scope.sublayer)
        graph_.scope = {node.scope.layer, node.scope.sublayer, chunk};
      node.scope = graph_.scope;
      node.inputs.empty() ? define(node.outputs) : redirect(node.inputs);
      graph_.nodes.push_back(std::move(node));
    }
    graph_.segment = Segment::Send;
    std::vector<ValueId> outgoing = entering(piece + 1);
    redirect(outgoing);
    if (!outgoing.empty()) ops::send(graph_.tensors(outgoing), after);
  }

 private:
  struct PieceUses {
    int writer = -1;  // Stays -1 for weights, inputs and what any piece can compute by itself.
    std::set<int> readers;
  };

  int piece_of(const Node& node) const {
    const auto next = std::ranges::upper_bound(first_sublayers_, node.scope.sublayer);
    return static_cast<int>(next - first_sublayers_.begin() - 1);
  }

  std::vector<ValueId> entering(int piece) const {
    std::vector<ValueId> ids;
    for (ValueId id = 0; id < std::ssize(uses_); ++id) {
      const auto& [writer, readers] = uses_[id];
      if (writer >= 0 && writer < piece && readers.lower_bound(piece) != readers.end())
        ids.push_back(id);
    }
    return ids;
  }

  /// An earlier chunk may have written the same values, so a later one writes copies.
  void define(std::vector<ValueId>& ids) {
    if (graph_.scope.chunk == 0) return;
    for (ValueId& id : ids) {
      const ValueId copy = graph_.add(graph::Value(graph_.values[id])).id();
      copies_[std::exchange(id, copy)] = copy;
    }
  }

  void redirect(std::vector<ValueId>& ids) const {
    for (ValueId& id : ids) id = copies_.contains(id) ? copies_.at(id) : id;
  }

  Graph& graph_;
  std::span<const int> first_sublayers_;
  std::vector<Node> nodes_;
  std::vector<PieceUses> uses_;
  std::map<ValueId, ValueId> copies_;
};

}  // namespace

std::vector<int> balance_stages(std::span<const double> sublayer_costs, int stages) {
  constexpr int kHalvings = 50;
  double too_little = 0;
  double enough = 2 * std::accumulate(sublayer_costs.begin(), sublayer_costs.end(), 0.0);
  for (int i = 0; i < kHalvings; ++i) {
    const double most = std::midpoint(too_little, enough);
    (fill_stages(sublayer_costs, stages, most).empty() ? too_little : enough) = most;
  }
  return fill_stages(sublayer_costs, stages, enough);
}

std::set<ValueId> apply_pipeline_parallel(Graph& graph, std::span<const int> first_sublayers,
                                          const DeviceMesh& mesh, int rank) {
  const int stage = mesh.place(rank).stage, stages = mesh.stages();
  const auto neighbour = [&](int peer) {
    return ops::PipelinePeer{mesh.process_group(GroupKind::PipelineActivations, rank),
                             mesh.process_group(GroupKind::PipelineGradients, rank), peer % stages};
  };
  PieceCutter cutter(graph, first_sublayers);
  for (int piece = stage; piece < std::ssize(first_sublayers); piece += stages)
    cutter.add(piece, piece / stages, neighbour(stage + stages - 1), neighbour(stage + 1));
  return cutter.tied_weights();
}

void isolate_transfers(Graph& graph) {
  std::map<ValueId, std::set<Segment>> users;  // By root.
  for (const Node& node : graph.nodes) {
    for (const ValueId id : node.operands()) users[graph.root_of(id).first].insert(node.segment);
  }
  graph.rebuild([&](Node node, size_t) {
    const bool sends_gradients = node.segment == Segment::SendGradient;
    for (ValueId& id : node.inputs) {
      if (!is_transfer(node.segment)) break;
      const std::set<Segment>& used_in = users.at(graph.root_of(id).first);
      if (sends_gradients ? used_in == std::set{Segment::Backward, Segment::SendGradient}
                          : !used_in.contains(Segment::Receive))
        continue;
      graph.segment = sends_gradients ? Segment::Backward : Segment::Forward;
      const Tensor original(graph, id);
      const Tensor copy = original.with_rows("sent/", original.dim(0));
      ops::assign(copy, original);
      id = copy.id();
    }
    graph.nodes.push_back(std::move(node));
  });
}

}  // namespace braid::parallel
