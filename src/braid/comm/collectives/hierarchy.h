#pragma once

#include <span>
#include <vector>

#include "braid/base/range.h"

namespace braid::comm {

/// Up to this many nodes meet directly.
constexpr int64_t kMostNodesInALevel = 16;

/// The tree along which one rank's collectives run. Its first level joins the ranks of each node,
/// and the next the nodes. Many nodes are first joined in clusters, of the root of their number.
///
/// Each rank's part of a buffer has an *agent* in every node and cluster, which adds up that part
/// for it, or hands it on. A rank is the agent of its own part, and of those whose ranks have its
/// index elsewhere. So a part crosses to or from each other node once, and all ranks share the
/// work.
class Hierarchy {
 public:
  enum class Shape : bool { ByNodes, Flat };

  /// The parts in a *lane* have the same agents up to its level, and travel together.
  struct Join {
    Range lane;  ///< Indices of `order()`.
    int agent = 0;
    std::vector<int> sources;  ///< On the agent: the agents one level down, itself among them.
  };

  struct Level {
    std::vector<Join> joins;   ///< Those in which this rank is a source.
    std::vector<Range> lanes;  ///< Every rank's.
    int64_t most_sources = 0;  ///< In all the joins of one agent, whichever has the most.
  };

  /// `nodes` has each rank's node, by any numbers. A flat tree has one level, and adds in rank
  /// order.
  Hierarchy(std::vector<int> nodes, int rank, Shape shape = Shape::ByNodes);

  int rank() const { return rank_; }
  int size() const { return static_cast<int>(nodes_.size()); }
  bool spans_nodes() const { return spans_nodes_; }
  bool is_remote(int peer) const { return nodes_[peer] != nodes_[rank_]; }

  /// The ranks, such that each lane's are together. Rank 0 is first.
  const std::vector<int>& order() const { return order_; }
  /// From the nodes upwards. At the last level, a lane is one part, and its agent that part's rank.
  const std::vector<Level>& levels() const { return levels_; }
  /// The ranks that this rank meets in a join.
  std::vector<int> peers() const;

 private:
  std::vector<int> nodes_;
  int rank_;
  bool spans_nodes_;
  std::vector<int> order_;
  std::vector<Level> levels_;
};

}  // namespace braid::comm
