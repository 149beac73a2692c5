#pragma once

#include <array>
#include <string_view>
#include <vector>

#include "braid/parallel/common.h"
#include "braid/parallel/options.h"

namespace braid::parallel {

/// The kinds of process group. Each has a communicator of its own. The shard and replica groups
/// span the data- and context-parallel ranks, as in hybrid sharding (HSDP).
enum class GroupKind : uint8_t {
  World,
  Tensor,
  Context,
  PipelineActivations,  ///< The stages of one pipeline, for sending activations forward.
  PipelineGradients,    ///< The stages of one pipeline, for sending gradients back.
  Shard,          ///< The ZeRO shard group: ranks that use the same weights, and own a shard each.
  Replica,        ///< The replica group: ranks that own the same shard.
  TensorReplica,  ///< The replica group of weights that tensor parallelism does not split.
  Embedding,      ///< The replica group of tied embeddings, across the first and last stages.
  Stage,          ///< All ranks of a pipeline stage, which share out its matrices for Muon.
  Expert,         ///< The data-parallel ranks among which the experts are divided.
  ExpertRounds,   ///< The same ranks, for the further rounds that a heavy load takes.
  ExpertShard,    ///< The shard group of the experts' weights.
  ExpertReplica,  ///< The replica group of the experts' weights.
  ExpertStage,    ///< The ranks of a stage that have the same experts, for Muon.
};
constexpr size_t kGroupKinds = 15;
std::string_view name_of(GroupKind kind);

/// Whether a group of this kind has all-to-alls, in which each rank talks to every other.
constexpr bool exchanges_all_to_all(GroupKind kind) {
  return kind == GroupKind::Expert || kind == GroupKind::ExpertRounds || kind == GroupKind::Stage ||
         kind == GroupKind::ExpertStage;
}

struct MeshCoordinates {
  int data = 0;
  int stage = 0;
  int context = 0;
  int tensor = 0;
};

/// The ranks as a grid of data x pipeline x context x tensor, numbered so that tensor ranks are
/// adjacent. The data-parallel ranks form `replicate` shard groups, each of consecutive data ranks,
/// and so is each expert group within those.
class DeviceMesh {
 public:
  /// `options` must have passed `check_possible` for `ranks`. The groups of whole stages are used
  /// only if the optimizer `gathers_matrices`.
  DeviceMesh(const Options& options, int ranks, bool gathers_matrices = false);

  int ranks() const { return strides_[0] * sizes_[0]; }
  int data() const { return sizes_[kReplica] * sizes_[kShard] * sizes_[kExpert]; }
  int stages() const { return sizes_[kStage]; }
  int zero() const { return zero_; }

  MeshCoordinates place(int rank) const;
  int rank_at(const MeshCoordinates& place) const;

  /// Whether any rank communicates in a process group of this kind.
  bool uses(GroupKind kind) const;
  /// The world ranks in `rank`'s process group of this kind, ascending.
  std::vector<int> members(GroupKind kind, int rank) const;
  ProcessGroup process_group(GroupKind kind, int rank) const;
  /// The kind of replica group that weights have if no axis splits them.
  GroupKind replicas_of_whole_weights() const {
    return uses(GroupKind::TensorReplica) ? GroupKind::TensorReplica : GroupKind::Replica;
  }
  /// Each group of this kind lies within one aligned block of this many consecutive ranks.
  int span(GroupKind kind) const;
  /// How many ranks of a group of this kind share a node, at most.
  int members_in_node(GroupKind kind, int64_t ranks_per_node) const;
  /// Whether no group of this kind leaves its node. 0 stands for a single node.
  bool stays_in_node(GroupKind kind, int64_t ranks_per_node) const {
    return ranks() <= ranks_per_node || ranks_per_node % span(kind) == 0;
  }

 private:
  enum Dimension : uint8_t { kReplica, kShard, kExpert, kStage, kContext, kTensor, kDimensions };

  /// A process group along one dimension: `size` ranks, `stride` apart, with this rank at `index`.
  struct GroupAxis {
    int index, size, stride;
  };

  int coordinate(Dimension dimension, int rank) const {
    return rank / strides_[dimension] % sizes_[dimension];
  }
  std::vector<Dimension> dimensions(GroupKind kind) const;
  std::vector<GroupAxis> axes(GroupKind kind, int rank) const;

  std::array<int, kDimensions> sizes_{}, strides_{};
  int zero_;
  bool gathers_matrices_;
};

}  // namespace braid::parallel
