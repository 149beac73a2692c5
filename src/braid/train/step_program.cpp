#include "braid/train/step_program.h"

#include <map>

#include "braid/graph/autodiff.h"
#include "braid/model/transformer.h"
#include "braid/ops/collectives.h"
#include "braid/ops/loss.h"
#include "braid/ops/sums.h"
#include "braid/optim/adamw.h"
#include "braid/parallel/buckets.h"
#include "braid/passes/passes.h"

namespace braid::train {
namespace {

using graph::Segment;
using graph::Storage;
using graph::Tensor;
using parallel::Bucket;

/// Large enough to hide a collective's latency, and small enough to overlap with the next.
constexpr int64_t kBucketBytes = int64_t{16} << 20;

/// A bucket gets one update, so its parameters all decay or none does.
std::vector<Bucket> make_buckets(const model::Parameters& parameters, parallel::DataRank place) {
  std::vector<Bucket> all;
  for (const bool decaying : {true, false}) {
    graph::Tensors tensors;
    for (const model::Parameter& parameter : parameters.all()) {
      if (optim::decays(parameter.tensor.shape()) == decaying) tensors.push_back(parameter.tensor);
    }
    const std::vector<Bucket> buckets = parallel::fill_buckets(tensors, kBucketBytes, place);
    all.insert(all.end(), buckets.begin(), buckets.end());
  }
  return all;
}

void add_backward(Tensor losses, const std::vector<Bucket>& buckets) {
  std::map<graph::ValueId, Tensor> sums;
  for (const Bucket& bucket : buckets) {
    for (const Bucket::Member& member : bucket.members()) {
      sums[member.parameter.id()] = member.gradient;
    }
  }
  const auto accumulate = [&](Tensor parameter, Tensor term) {
    ops::accumulate(sums.at(parameter.id()), term);
  };
  losses.graph().segment = Segment::Backward;
  graph::differentiate(losses.graph(), {{losses.id(), ops::loss_weights(losses)}},
                       {ops::add, accumulate});
}

std::vector<OwnedParameter> add_update(const Config& config, const model::Parameters& parameters,
                                       const std::vector<Bucket>& buckets, Tensor totals) {
  totals.graph().segment = Segment::Update;
  const Tensor squared_norm = totals.view(StepProgram::kSquaredNorm, {{1}});
  for (const Bucket& bucket : buckets) bucket.reduce_gradients();
  for (const Bucket& bucket : buckets) {
    ops::add_to_total(squared_norm, bucket.owned_gradients(), kernels::Term::Square);
  }
  ops::all_reduce(totals, totals);

  std::map<graph::ValueId, const model::Parameter*> declared;
  for (const model::Parameter& parameter : parameters.all()) {
    declared[parameter.tensor.id()] = &parameter;
  }
  std::vector<OwnedParameter> owned;
  for (const Bucket& bucket : buckets) {
    kernels::AdamWOptions options = config.adamw;
    if (!optim::decays(bucket.members().front().parameter.shape())) options.weight_decay = 0;
    const optim::Moments moments =
        optim::adamw(bucket.owned_weights(), bucket.owned_gradients(), squared_norm, options);
    for (const Bucket::Member& member : bucket.members()) {
      const model::Parameter& parameter = *declared.at(member.parameter.id());
      owned.push_back({parameter.name, parameter.tensor.shape(), parameter.initial, member.owned,
                       member.first_owned, bucket.owned_weights().id(), moments.m.id(),
                       moments.v.id()});
    }
  }
  return owned;
}

}  // namespace

int64_t StepProgram::parameter_count() const {
  int64_t count = 0;
  for (const OwnedParameter& parameter : parameters) count += size_of(parameter.shape);
  return count;
}

StepProgram build_step_program(const Config& config, parallel::DataRank place,
                               passes::Recompute recompute) {
  const std::vector<Range> most = parallel::deal_micro_batches(
      config.train.global_batch, config.train.micro_batch, {0, place.ranks});
  StepProgram step{
      .micro_batch = most.front().size(), .rounds = std::ssize(most), .recompute = recompute};
  const Dim micro_tokens{step.micro_batch * config.data.seq_len, Axis::Token};

  graph::Graph graph;
  const Tensor tokens = graph.add({"the tokens", DType::I32, {micro_tokens}, Storage::Input});
  const Tensor targets = graph.add({"the targets", DType::I32, {micro_tokens}, Storage::Input});
  const Tensor totals =
      graph.add({"the totals", DType::F64, {{StepProgram::kTotals}}, Storage::Sum});
  const Tensor loss_total = totals.view(StepProgram::kLoss, {{1}});

  model::Parameters parameters(graph, config.train.seed);
  const Tensor losses =
      model::token_losses(config.model, parameters, tokens, targets, config.data.seq_len);
  ops::add_to_total(loss_total, losses, kernels::Term::Value);
  passes::fuse_mhc(graph);

  const std::vector<Bucket> buckets = make_buckets(parameters, place);
  add_backward(losses, buckets);
  step.parameters = add_update(config, parameters, buckets, totals);
  graph.segment = Segment::Publish;
  for (const Bucket& bucket : buckets) bucket.publish_weights();
  graph.segment = Segment::Evaluate;
  ops::all_reduce(loss_total, loss_total);
  passes::fold_sums(graph);
  passes::recompute(graph, recompute);

  step.program = executor::compile(graph, static_cast<int>(config.train.threads),
                                   step.rounds * micro_tokens.size);
  step.tokens = tokens.id();
  step.targets = targets.id();
  step.totals = totals.id();
  step.flops_per_token =
      3 * static_cast<double>(step.program.forward_flops) / static_cast<double>(micro_tokens.size);
  return step;
}

}  // namespace braid::train
