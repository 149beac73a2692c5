#pragma once

#include <functional>
#include <list>

#include "braid/comm/collectives/communicator.h"
#include "braid/parallel/device_mesh.h"

namespace braid::parallel {

/// The tree of `rank`'s process group. In a reproducible run, the groups that add floating-point
/// numbers keep to rank order, so that the bits do not depend on the nodes.
comm::Hierarchy hierarchy_of(const DeviceMesh& mesh, GroupKind kind, int rank,
                             const std::function<int(int rank)>& node_of, bool is_reproducible);

/// A rank's communicator for each kind of process group. All ranks make theirs together.
class Communicators {
 public:
  /// Returns a new transport among all ranks, of which only the links to `peers` will be used.
  using Connect = std::function<std::unique_ptr<comm::Transport>(const std::vector<int>& peers)>;

  /// `nodes` has each rank's node. A single rank needs neither that nor `connect`.
  Communicators(const DeviceMesh& mesh, comm::Communicator& world, const Connect& connect = nullptr,
                const std::vector<int>& nodes = {}, bool is_reproducible = false);

  comm::Communicator& world() const { return *by_kind_.front(); }
  /// Indexed by GroupKind. Null for a process group that the mesh does not use.
  const std::vector<comm::Communicator*>& by_kind() const { return by_kind_; }

 private:
  std::list<comm::Communicator> owned_;
  std::vector<comm::Communicator*> by_kind_;
};

}  // namespace braid::parallel
