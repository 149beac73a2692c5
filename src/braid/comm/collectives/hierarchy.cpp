#include "braid/comm/collectives/hierarchy.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <numeric>
#include <set>

namespace braid::comm {
namespace {

/// For each cluster of a level, its members: ranks, or the clusters of the level below.
using Clusters = std::vector<std::vector<int>>;
/// For each level, the index of a rank, or of its cluster, in the cluster above.
using Path = std::vector<size_t>;

Clusters consecutive_clusters(int64_t members, int64_t count) {
  Clusters clusters(count);
  for (int64_t i = 0; i < count; ++i) {
    const Range own = split(members, count, i);
    clusters[i].resize(own.size());
    std::iota(clusters[i].begin(), clusters[i].end(), static_cast<int>(own.begin));
  }
  return clusters;
}

std::vector<Clusters> grow_tree(const std::vector<int>& nodes, Hierarchy::Shape shape) {
  std::vector<Clusters> tree;
  int64_t count = std::ssize(nodes);
  if (shape == Hierarchy::Shape::ByNodes) {
    Clusters by_node;
    std::map<int, size_t> indices;
    for (int rank = 0; rank < count; ++rank) {
      const auto [entry, is_new] = indices.try_emplace(nodes[rank], by_node.size());
      if (is_new) by_node.emplace_back();
      by_node[entry->second].push_back(rank);
    }
    if (by_node.size() == 1) return {by_node};
    if (std::ssize(by_node) < count) count = std::ssize(tree.emplace_back(std::move(by_node)));
    if (count > kMostNodesInALevel) {
      // Equal clusters share the work best, so a divisor near the root is preferred.
      const auto root = static_cast<int64_t>(std::sqrt(count));
      int64_t clusters = root;
      while (count % clusters != 0) --clusters;
      if (2 * clusters < root) clusters = root;
      count = std::ssize(tree.emplace_back(consecutive_clusters(count, clusters)));
    }
  }
  tree.push_back(consecutive_clusters(count, 1));
  return tree;
}

/// The agent, in a member of a cluster at `level`, of the part whose rank has this `path`.
int agent_in(const std::vector<Clusters>& tree, size_t level, int member, const Path& path) {
  while (level-- > 0) {
    const std::vector<int>& members = tree[level][member];
    member = members[path[level] % members.size()];
  }
  return member;
}

std::vector<Path> find_paths(const std::vector<Clusters>& tree, size_t ranks) {
  std::vector<Path> paths(ranks);
  std::vector<int> reached(ranks);
  std::iota(reached.begin(), reached.end(), 0);
  for (const Clusters& clusters : tree) {
    std::vector<std::pair<int, size_t>> above(ranks);  // By member: its cluster, and its index.
    for (int cluster = 0; cluster < std::ssize(clusters); ++cluster) {
      for (size_t i = 0; i < clusters[cluster].size(); ++i)
        above[clusters[cluster][i]] = {cluster, i};
    }
    for (size_t rank = 0; rank < ranks; ++rank)
      std::tie(reached[rank], paths[rank].emplace_back()) = above[reached[rank]];
  }
  return paths;
}

}  // namespace

Hierarchy::Hierarchy(std::vector<int> nodes, int rank, Shape shape)
    : nodes_(std::move(nodes)),
      rank_(rank),
      spans_nodes_(std::ranges::count(nodes_, nodes_.front()) < size()),
      order_(nodes_.size()) {
  const std::vector<Clusters> tree = grow_tree(nodes_, shape);
  const std::vector<Path> paths = find_paths(tree, nodes_.size());
  std::iota(order_.begin(), order_.end(), 0);
  std::sort(order_.begin(), order_.end(), [&](int a, int b) { return paths[a] < paths[b]; });

  int own_member = rank;
  for (size_t height = 0; height < tree.size(); ++height) {
    Level& level = levels_.emplace_back();
    for (int64_t i = 0; i < size(); ++i) {
      const auto prefix = [&](int64_t at) {
        return std::span(paths[order_[at]]).first(height + 1);
      };
      if (i == 0 || !std::ranges::equal(prefix(i), prefix(i - 1))) level.lanes.push_back({i, i});
      ++level.lanes.back().end;
    }
    std::vector<int64_t> sources(size());  // By agent.
    int own_cluster = 0;
    for (int cluster = 0; cluster < std::ssize(tree[height]); ++cluster) {
      const std::vector<int>& members = tree[height][cluster];
      const bool is_own = std::ranges::count(members, own_member) > 0;
      if (is_own) own_cluster = cluster;
      for (const Range lane : level.lanes) {
        const Path& path = paths[order_[lane.begin]];
        const int agent = agent_in(tree, height + 1, cluster, path);
        level.most_sources = std::max(level.most_sources, sources[agent] += std::ssize(members));
        if (!is_own || agent_in(tree, height, own_member, path) != rank) continue;
        level.joins.push_back({lane, agent, {}});
        if (agent != rank) continue;
        for (const int member : members)
          level.joins.back().sources.push_back(agent_in(tree, height, member, path));
      }
    }
    own_member = own_cluster;
  }
}

std::vector<int> Hierarchy::peers() const {
  std::set<int> met;
  for (const Level& level : levels_) {
    for (const Join& join : level.joins) {
      met.insert(join.agent);
      met.insert(join.sources.begin(), join.sources.end());
    }
  }
  met.erase(rank_);
  return {met.begin(), met.end()};
}

}  // namespace braid::comm
