#include "braid/compiler/step_program.h"

#include "braid/compiler/load_balance.h"
#include "braid/graph/autodiff.h"
#include "braid/graph/verify.h"
#include "braid/ops/loss.h"
#include "braid/ops/sums.h"
#include "braid/parallel/context_parallel.h"
#include "braid/parallel/expert_parallel.h"
#include "braid/parallel/pipeline_parallel.h"
#include "braid/parallel/tensor_parallel.h"

namespace braid::compiler {
namespace {

using graph::Segment;
using graph::Storage;
using graph::Tensor;
using parallel::Bucket;
using parallel::GroupKind;

std::unique_ptr<ops::StepSums> make_sums(graph::Graph& graph, const ParallelPlan& plan) {
  const Config& config = plan.config();
  if (!config.train.reproducible) return ops::floating_point_sums(graph);
  const int64_t micro_batches = ceil_div(config.train.global_batch, plan.assignment().largest());
  const int64_t uses = config.model.tie_embeddings ? 2 : 1;
  return ops::fixed_point_sums(
      graph, micro_batches * config.parallel.context * config.parallel.tensor * uses);
}

/// The `losses` are absent in every pipeline stage but the last.
void add_backward(graph::Graph& graph, const Config& config, const MaskedLosses& losses,
                  const LoadBalance& balance, const std::vector<Bucket>& buckets,
                  const ops::StepSums& sums) {
  TensorsById gradients, seeds = balance.add_seeds();
  for (const Bucket& bucket : buckets) {
    for (const Bucket::Member& member : bucket.members)
      gradients[member.weight.id()] = member.gradient;
  }
  if (losses.of_tokens) {
    graph.segment = Segment::Forward;
    sums.add_to_total(ops::StepSums::kLoss, losses.of_tokens);
    if (losses.z_losses) sums.add_to_total(ops::StepSums::kZLoss, losses.z_losses);
    graph.segment = Segment::Backward;
    const Tensor weights = seeds[losses.of_tokens.id()] = ops::loss_weights(losses.of_tokens);
    if (losses.z_losses)
      seeds[losses.z_losses.id()] = ops::operator*(weights, config.optimizer.z_loss);
  }
  const auto accumulate = [&](Tensor weight, Tensor term) {
    sums.accumulate(gradients.at(weight.id()), term);
  };
  graph::differentiate(graph, seeds, {ops::add, accumulate});
}

/// Within a node, gathering again hides behind the backward pass. Between nodes it may not, so
/// there it comes with recomputation, when memory is short.
std::set<size_t> regathering_groups(const ParallelPlan& plan, passes::Recompute recompute) {
  std::set<size_t> groups;
  for (const GroupKind kind : {GroupKind::Tensor, GroupKind::Context}) {
    const bool is_near = plan.mesh().stays_in_node(kind, plan.config().ranks_per_node);
    if (plan.mesh().uses(kind) && (is_near || recompute != passes::Recompute::None))
      groups.insert(static_cast<size_t>(kind));
  }
  return groups;
}

}  // namespace

int64_t StepProgram::parameter_count() const {
  int64_t count = 0;
  for (const OwnedParameter& parameter : parameters) count += size_of(parameter.shape);
  return count;
}

void StepProgram::add_snapshot() {
  if (program.target.is_host)
    program.allocations.push_back(
        {"the snapshot for checkpoints", Storage::Snapshot, snapshot_bytes});
  has_snapshot = true;
}

StepProgram sketch_step_program(const ParallelPlan& plan, int rank, passes::Recompute recompute) {
  const Config& config = plan.config();
  const parallel::DeviceMesh& mesh = plan.mesh();
  const kernels::Target target = config.target();
  const int stage = mesh.place(rank).stage;
  const bool is_last_stage = stage + 1 == mesh.stages();

  graph::Graph graph;
  model::Parameters parameters(graph, config.train.seed);
  BatchInputs inputs;
  const MaskedLosses losses =
      add_masked_losses(graph, config, plan.assignment().largest(), parameters, inputs);
  const GroupedWeights weights = group_weights(config, parameters);
  std::set<graph::ValueId> tied_weights, expert_weights;
  const auto parallelize = [&] {
    tied_weights = parallel::apply_pipeline_parallel(graph, plan.first_sublayers(), mesh, rank);
    verify(graph, "apply_pipeline_parallel");
    parallel::apply_context_parallel(graph, config.data.seq_len,
                                     mesh.process_group(GroupKind::Context, rank));
    verify(graph, "apply_context_parallel");
    parallel::apply_tensor_parallel(graph, plan.tensor_split(mesh.place(rank).tensor));
    verify(graph, "apply_tensor_parallel");
    expert_weights = parallel::apply_expert_parallel(
        graph, {mesh.process_group(GroupKind::Expert, rank),
                mesh.process_group(GroupKind::ExpertRounds, rank), config.model.moe.capacity,
                config.train.reproducible});
  };
  std::unique_ptr<ops::StepSums> sums;
  std::vector<Bucket> buckets;
  TensorsById bias_steps;
  graph::ValueId loads = graph::kAbsent;
  const auto differentiate = [&] {
    sums = make_sums(graph, plan);
    parallel::BucketRules rules{{},     config.comm.bucket_size, sums->dtype(), tied_weights,
                                target, expert_weights};
    const parallel::TensorSplit first = plan.tensor_split(0);
    for (const auto& [id, weight] : weights)
      rules.weights[id] = {weight.group_index, first.shard_of(weight.shape).size()};
    buckets = parallel::fill_buckets(graph, rules, mesh, rank);
    const LoadBalance balance(graph, config, losses.routers, *sums);
    add_backward(graph, config, is_last_stage ? losses : MaskedLosses{}, balance, buckets, *sums);
    bias_steps = balance.add_bias_steps(mesh, rank);
    loads = balance.loads();
  };
  passes::run_passes(
      graph,
      {.parallelize = parallelize,
       .differentiate = differentiate,
       .recompute = recompute,
       .backward_follows_at_once = is_last_stage && plan.schedule(stage).counts[graph::kSlot] == 1,
       .fuses_loss = target.is_host,
       .defers_weight_gradients = defers_weight_gradients(config.parallel, stage),
       .regathering_groups = regathering_groups(plan, recompute)});
  parallel::isolate_transfers(graph);
  parallel::reduce_gradients(graph, buckets, *sums);
  verify(graph, "reduce_gradients");
  parallel::gather_weights(graph, buckets);
  verify(graph, "gather_weights");

  const UpdateInputs update{plan, rank, weights, *sums, bias_steps};
  const std::vector<TrainedBucket> trained = add_update(graph, buckets, update);
  add_parameter_sync(graph, trained);
  graph.segment = Segment::Evaluate;
  sums->finish_totals(mesh.process_group(GroupKind::World, rank));
  verify(graph, "adding the update");

  int64_t primary = 0;
  for (const TrainedBucket& bucket : trained)
    primary += bucket.primary.size() * (1 + std::ssize(bucket.state));
  std::vector<OwnedParameter> owned = list_owned_parameters(parameters, trained, update);
  return {rank,
          recompute,
          executor::order_streams(
              graph, target, plan.assignment().count() * rows_of(graph.values[inputs.tokens].shape),
              plan.schedule(stage).counts),
          std::move(owned),
          inputs,
          sums->totals().id(),
          loads,
          primary * size_of(DType::F32)};
}

StepProgram build_step_program(const ParallelPlan& plan, int rank, passes::Recompute recompute) {
  StepProgram step = sketch_step_program(plan, rank, recompute);
  executor::plan_memory(step.program);
  return step;
}

}  // namespace braid::compiler
