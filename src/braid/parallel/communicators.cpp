#include "braid/parallel/communicators.h"

#include <algorithm>

#include "braid/comm/subgroup_transport.h"
#include "braid/comm/topology/hccl_variables.h"

namespace braid::parallel {

comm::Hierarchy hierarchy_of(const DeviceMesh& mesh, GroupKind kind, int rank,
                             const std::function<int(int)>& node_of, bool is_reproducible) {
  std::vector<int> nodes = mesh.members(kind, rank);
  std::ranges::transform(nodes, nodes.begin(), node_of);
  const bool is_flat = is_reproducible && (kind == GroupKind::Tensor || kind == GroupKind::Context);
  return {std::move(nodes), mesh.process_group(kind, rank).rank,
          is_flat ? comm::Hierarchy::Shape::Flat : comm::Hierarchy::Shape::ByNodes};
}

Communicators::Communicators(const DeviceMesh& mesh, comm::Communicator& world,
                             const Connect& connect, const std::vector<int>& nodes,
                             bool is_reproducible)
    : by_kind_(kGroupKinds) {
  by_kind_.front() = &world;
  for (size_t index = 1; index < kGroupKinds; ++index) {
    const auto kind = static_cast<GroupKind>(index);
    if (!mesh.uses(kind)) continue;
    const std::vector<int> members = mesh.members(kind, world.rank());
    comm::Hierarchy hierarchy = hierarchy_of(
        mesh, kind, world.rank(), [&](int rank) { return nodes.at(rank); }, is_reproducible);
    std::vector<int> peers;
    for (const int peer : usual_peers(hierarchy)) peers.push_back(members[peer]);
    by_kind_[index] =
        &owned_.emplace_back(std::make_unique<comm::SubgroupTransport>(
                                 connect(exchanges_all_to_all(kind) ? members : peers), members),
                             comm::staging_bytes(members));
    by_kind_[index]->place(std::move(hierarchy));
  }
}

}  // namespace braid::parallel
