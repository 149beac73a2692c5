#include "braid/compiler/muon_rounds.h"
#include "braid/ops/sums.h"

namespace braid::compiler {
namespace {

using graph::Tensor;
using parallel::GroupKind;

/// Adds the three parts of a round, each of which ends with the collectives that it starts.
class MuonExchange {
 public:
  MuonExchange(MuonRound round, graph::ProcessGroup group)
      : round_(std::move(round)), group_(group) {}

  void send_directions(const UpdateInputs& in) {
    graph::Tensors gradients, momenta;
    for (const TrainedBucket* bucket : round_.buckets) {
      gradients.push_back(in.sums.read(bucket->primary_shard(bucket->owned_gradients)));
      momenta.push_back(bucket->state.at(0));
    }
    const Config& config = in.plan.config();
    packed_ =
        momenta[0].graph().add({"Muon's directions", config.model.dtype, {{round_.held_room}}});
    optim::muon_directions(round_.held, gradients, momenta, in.squared_norm(), config.adamw.clip,
                           packed_);
    cross("received/", round_.to_owners, round_.from_holders, round_.owned_room);
  }

  void orthogonalize() {
    packed_ = optim::orthogonalize(round_.matrices, packed_).named("Muon's updates");
    cross("returned/", round_.from_holders, round_.to_owners, round_.held_room);
  }

  void update_weights() const {
    graph::Tensors masters;
    for (const TrainedBucket* bucket : round_.buckets)
      masters.push_back(bucket->primary_shard(bucket->master));
    optim::muon_step(round_.held, packed_, masters);
    for (const TrainedBucket* bucket : round_.buckets) {
      const Tensor weights = bucket->primary_shard(bucket->owned_weights);
      if (bucket->bf16_weights()) ops::assign(weights, bucket->primary_shard(bucket->master));
      if (bucket->replica_group.size > 1)
        ops::all_gather_v(weights, bucket->owned_weights, bucket->replica_group,
                          bucket->replica_cut);
      gather_updated_weights(*bucket);
    }
  }

 private:
  void cross(const std::string& prefix, const std::vector<Range>& sent,
             const std::vector<Range>& received, int64_t room) {
    if (group_.size == 1) return;
    const Tensor arrived = packed_.with_rows(prefix, {room});
    ops::all_to_all_v(std::exchange(packed_, arrived), sent, arrived, received, group_);
  }

  MuonRound round_;
  graph::ProcessGroup group_;
  Tensor packed_;
};

class MuonOptimizer final : public Optimizer {
 public:
  bool replicates_state() const override { return false; }

  void add_update(const std::vector<const TrainedBucket*>& buckets,
                  const UpdateInputs& in) const override {
    std::map<GroupKind, std::vector<const TrainedBucket*>> by_kind;
    for (const TrainedBucket* bucket : buckets) {
      const bool has_experts =
          bucket->shard_group.id == static_cast<size_t>(GroupKind::ExpertShard);
      by_kind[has_experts ? GroupKind::ExpertStage : GroupKind::Stage].push_back(bucket);
    }
    for (const auto& [kind, of_kind] : by_kind) {
      std::vector<MuonExchange> rounds;
      for (MuonRound& round : plan_muon_rounds(of_kind, kind, in))
        rounds.emplace_back(std::move(round), in.plan.mesh().process_group(kind, in.rank));
      // While a round is orthogonalised, the next travels to its owners, and the last one back.
      rounds.front().send_directions(in);
      for (size_t i = 0; i < rounds.size(); ++i) {
        if (i + 1 < rounds.size()) rounds[i + 1].send_directions(in);
        rounds[i].orthogonalize();
        if (i > 0) rounds[i - 1].update_weights();
      }
      rounds.back().update_weights();
    }
  }
};

}  // namespace

const Optimizer& muon_optimizer() {
  static const MuonOptimizer optimizer;
  return optimizer;
}

}  // namespace braid::compiler
