#include "braid/compiler/muon_rounds.h"

#include <algorithm>
#include <numeric>

namespace braid::compiler {
namespace {

using parallel::GroupKind;

class RoundPlanner {
 public:
  RoundPlanner(GroupKind kind, const UpdateInputs& in)
      : in_(in),
        mesh_(in.plan.mesh()),
        target_(in.plan.config().target()),
        ranks_(mesh_.members(kind, in.rank)),
        own_(mesh_.process_group(kind, in.rank).rank),
        loads_(ranks_.size()) {}

  int64_t ranks() const { return std::ssize(ranks_); }

  MuonRound plan(const std::vector<const TrainedBucket*>& buckets) {
    MuonRound round{buckets};
    std::vector<Matrix> matrices = list_matrices(buckets);
    std::ranges::stable_sort(matrices, {}, &Matrix::owner);
    for (const Matrix& matrix : matrices) round.matrices.push_back({matrix.size});
    round.to_owners.resize(ranks_.size());

    // A holder packs by owner, and an owner receives by holder.
    std::vector<int64_t> received(ranks_.size());
    for (int holder = 0; holder < ranks(); ++holder) {
      const int tensor = mesh_.place(ranks_[holder]).tensor;
      const std::vector<Range> primary = primary_shards(buckets, holder);
      const int64_t first_received = received[own_];
      int64_t sent = 0;
      for (size_t i = 0; i < matrices.size(); ++i) {
        const Matrix& matrix = matrices[i];
        const Part part = layouts_.at(buckets[matrix.bucket])[tensor][matrix.member];
        const Range piece = intersect(part.elements, primary[matrix.bucket]);
        if (piece.empty()) continue;
        if (holder == own_) {
          round.held.push_back({matrix.bucket, piece.shifted(-primary[matrix.bucket].begin), sent,
                                matrix.size, buckets[matrix.bucket]->group});
          Range& to_owner = round.to_owners[matrix.owner];
          to_owner = {sent - to_owner.size(), sent + piece.size()};
        }
        if (matrix.owner == own_) add_boxes(part, piece, received[own_], round.matrices[i]);
        sent += piece.size();
        received[matrix.owner] += piece.size();
      }
      round.from_holders.push_back({first_received, received[own_]});
      round.held_room = std::max(round.held_room, sent);
    }
    round.owned_room = std::ranges::max(received);
    return round;
  }

 private:
  struct Matrix {
    size_t bucket, member;
    optim::MatrixSize size;
    int owner = 0;
  };
  /// A tensor rank's shard of a matrix, and where that lies in the rank's bucket.
  struct Part {
    Box box;
    Range elements;
  };

  std::vector<Matrix> list_matrices(const std::vector<const TrainedBucket*>& buckets) {
    std::vector<Matrix> matrices;
    std::vector<int64_t> costs;
    for (size_t i = 0; i < buckets.size(); ++i) {
      lay_out(*buckets[i]);
      for (size_t member = 0; member < buckets[i]->members.size(); ++member) {
        const Shape& shape = in_.weights.at(buckets[i]->members[member].weight.id()).shape;
        matrices.push_back({i, member, {rows_of(shape), columns_of(shape)}});
        costs.push_back(optim::newton_schulz_flops(matrices.back().size));
      }
    }
    const std::vector<int> owners = assign_owners(costs, loads_);
    for (size_t i = 0; i < matrices.size(); ++i) matrices[i].owner = owners[i];
    return matrices;
  }

  void lay_out(const TrainedBucket& bucket) {
    for (int tensor = 0; tensor < in_.plan.config().parallel.tensor; ++tensor) {
      const parallel::TensorSplit split = in_.plan.tensor_split(tensor);
      std::vector<Part>& parts = layouts_[&bucket].emplace_back();
      for (const parallel::Bucket::Member& member : bucket.members) {
        const Box box = split.shard_of(in_.weights.at(member.weight.id()).shape);
        const int64_t end = parts.empty() ? 0 : parts.back().elements.end;
        parts.push_back(
            {box, parallel::next_member(end, box.size(), member.weight.dtype(), target_)});
      }
    }
  }

  /// The holder's primary shard of each bucket, counted from the bucket's start.
  std::vector<Range> primary_shards(const std::vector<const TrainedBucket*>& buckets, int holder) {
    const int rank = ranks_[holder];
    const auto at_holder = [&](const graph::ProcessGroup& group) {
      const auto [entry, is_new] = groups_.try_emplace({holder, group.id});
      if (is_new) entry->second = mesh_.process_group(static_cast<GroupKind>(group.id), rank);
      return entry->second;
    };
    std::vector<Range> shards;
    for (const TrainedBucket* bucket : buckets) {
      const int64_t size = layouts_.at(bucket)[mesh_.place(rank).tensor].back().elements.end;
      const auto [owned, primary] = parallel::shards_of_bucket(
          size, at_holder(bucket->shard_group), at_holder(bucket->replica_group), target_);
      shards.push_back(primary.shifted(owned.begin));
    }
    return shards;
  }

  static void add_boxes(const Part& part, Range piece, int64_t first, optim::PackedMatrix& matrix) {
    for (const Box& box : boxes_of(piece.shifted(-part.elements.begin), part.box.columns.size())) {
      matrix.boxes.emplace_back(
          Box{box.rows.shifted(part.box.rows.begin), box.columns.shifted(part.box.columns.begin)},
          first);
      first += box.size();
    }
  }

  const UpdateInputs& in_;
  const parallel::DeviceMesh& mesh_;
  kernels::Target target_;
  std::vector<int> ranks_;  // The group's, in the world.
  int own_;
  std::vector<int64_t> loads_;
  std::map<const TrainedBucket*, std::vector<std::vector<Part>>>
      layouts_;  // By tensor rank, member.
  std::map<std::pair<int, size_t>, graph::ProcessGroup> groups_;
};

}  // namespace

std::vector<int> assign_owners(const std::vector<int64_t>& costs, std::vector<int64_t>& loads) {
  std::vector<size_t> order(costs.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, [&](size_t a, size_t b) { return costs[a] > costs[b]; });
  std::vector<int> owners(costs.size());
  for (const size_t i : order) {
    owners[i] = static_cast<int>(std::ranges::min_element(loads) - loads.begin());
    loads[owners[i]] += costs[i];
  }
  return owners;
}

std::vector<MuonRound> plan_muon_rounds(const std::vector<const TrainedBucket*>& buckets,
                                        GroupKind kind, const UpdateInputs& in) {
  RoundPlanner planner(kind, in);
  std::vector<MuonRound> rounds;
  std::vector<const TrainedBucket*> next;
  int64_t matrices = 0, bytes = 0;
  for (const TrainedBucket* bucket : buckets) {
    next.push_back(bucket);
    matrices += std::ssize(bucket->members);
    for (const parallel::Bucket::Member& member : bucket->members)
      bytes += size_of(in.weights.at(member.weight.id()).shape) * size_of(DType::F32);
    // A full round has a matrix, and a bucket's bytes, for each rank.
    const bool is_full =
        matrices >= planner.ranks() && bytes / planner.ranks() >= in.plan.config().comm.bucket_size;
    if (!is_full && bucket != buckets.back()) continue;
    rounds.push_back(planner.plan(std::exchange(next, {})));
    matrices = bytes = 0;
  }
  return rounds;
}

}  // namespace braid::compiler
