#include "braid/parallel/device_mesh.h"

namespace braid::parallel {

std::string_view name_of(GroupKind kind) {
  constexpr std::array<std::string_view, kGroupKinds> kNames{
      "world",  "tensor",        "context",        "activations",    "gradients",
      "shard",  "replica",       "tensor replica", "embedding",      "stage",
      "expert", "expert rounds", "expert shard",   "expert replica", "expert stage"};
  return kNames.at(static_cast<size_t>(kind));
}

DeviceMesh::DeviceMesh(const Options& options, int ranks, bool gathers_matrices)
    : zero_(static_cast<int>(options.zero)), gathers_matrices_(gathers_matrices) {
  const std::array<int64_t, kDimensions> sizes{
      options.replicate, ranks / options.model_ranks() / options.replicate / options.expert,
      options.expert,    options.pipeline,
      options.context,   options.tensor};
  int stride = 1;
  for (size_t i = kDimensions; i-- > 0; stride *= sizes_[i]) {
    sizes_[i] = static_cast<int>(sizes[i]);
    strides_[i] = stride;
  }
}

MeshCoordinates DeviceMesh::place(int rank) const {
  return {rank / strides_[kExpert], coordinate(kStage, rank), coordinate(kContext, rank),
          coordinate(kTensor, rank)};
}

int DeviceMesh::rank_at(const MeshCoordinates& place) const {
  return place.data * strides_[kExpert] + place.stage * strides_[kStage] +
         place.context * strides_[kContext] + place.tensor;
}

bool DeviceMesh::uses(GroupKind kind) const {
  if (kind == GroupKind::TensorReplica) return sizes_[kTensor] > 1;
  if (kind == GroupKind::Embedding) return stages() > 1;
  if ((kind == GroupKind::Stage || kind == GroupKind::ExpertStage) && !gathers_matrices_)
    return false;
  if (kind >= GroupKind::Expert && sizes_[kExpert] == 1) return false;
  return process_group(kind, 0).size > 1;
}

std::vector<DeviceMesh::Dimension> DeviceMesh::dimensions(GroupKind kind) const {
  using List = std::vector<Dimension>;
  const bool shards = zero_ > 0;
  switch (kind) {
    case GroupKind::Tensor: return {kTensor};
    case GroupKind::Context: return {kContext};
    case GroupKind::PipelineActivations:
    case GroupKind::PipelineGradients: return {kStage};
    case GroupKind::Shard: return shards ? List{kShard, kExpert, kContext} : List{};
    case GroupKind::Replica:
      return shards ? List{kReplica} : List{kReplica, kShard, kExpert, kContext};
    case GroupKind::TensorReplica:
      return shards ? List{kReplica, kTensor} : List{kReplica, kShard, kExpert, kContext, kTensor};
    case GroupKind::Embedding:
      return shards ? List{kReplica, kStage} : List{kReplica, kShard, kExpert, kStage, kContext};
    case GroupKind::Expert:
    case GroupKind::ExpertRounds: return {kExpert};
    case GroupKind::ExpertShard: return shards ? List{kShard, kContext} : List{};
    case GroupKind::ExpertReplica:
      return shards ? List{kReplica} : List{kReplica, kShard, kContext};
    case GroupKind::Stage: return {kReplica, kShard, kExpert, kContext, kTensor};
    case GroupKind::ExpertStage: return {kReplica, kShard, kContext, kTensor};
    default: return {kReplica, kShard, kExpert, kStage, kContext, kTensor};
  }
}

std::vector<DeviceMesh::GroupAxis> DeviceMesh::axes(GroupKind kind, int rank) const {
  std::vector<GroupAxis> all;
  for (const Dimension dimension : dimensions(kind)) {
    GroupAxis axis{coordinate(dimension, rank), sizes_[dimension], strides_[dimension]};
    if (kind == GroupKind::Embedding && dimension == kStage && axis.size > 2) {
      const int last = axis.size - 1;
      if (axis.index % last != 0) return {};
      axis = {axis.index / last, 2, axis.stride * last};
    }
    all.push_back(axis);
  }
  return all;
}

std::vector<int> DeviceMesh::members(GroupKind kind, int rank) const {
  std::vector<int> found{rank};
  for (const GroupAxis& axis : axes(kind, rank)) {
    std::vector<int> more;
    for (const int member : found) {
      for (int i = 0; i < axis.size; ++i) more.push_back(member + (i - axis.index) * axis.stride);
    }
    found = std::move(more);
  }
  return found;
}

ProcessGroup DeviceMesh::process_group(GroupKind kind, int rank) const {
  ProcessGroup group{static_cast<size_t>(kind)};
  for (const GroupAxis& axis : axes(kind, rank)) {
    group.rank = group.rank * axis.size + axis.index;
    group.size *= axis.size;
  }
  return group;
}

int DeviceMesh::members_in_node(GroupKind kind, int64_t ranks_per_node) const {
  int64_t members = 1;
  for (const GroupAxis& axis : axes(kind, 0))
    members *= std::min<int64_t>(axis.size, ceil_div(ranks_per_node, axis.stride));
  return static_cast<int>(std::min(members, ranks_per_node));
}

int DeviceMesh::span(GroupKind kind) const {
  for (const Dimension dimension : dimensions(kind)) {
    if (sizes_[dimension] > 1) return sizes_[dimension] * strides_[dimension];
  }
  return 1;
}

}  // namespace braid::parallel
