#include "braid/ops/experts/further_rounds.h"

#include "braid/comm/collectives/collectives.h"
#include "braid/ops/experts/grouped_mlp.h"

namespace braid::ops {
namespace {

using kernels::View;
using kernels::WorkspaceAllocator;
using kernels::Write;

/// The op's inputs. Only the backward op has dy.
enum RoundsInput : uint8_t {
  kRoundsX,
  kRoundsWeights,
  kRoundsLists,
  kRoundsCounts,
  kRoundsDy,
  kRoundsMatrices
};

/// A tensor's rows at their sender, and one round's rows at their destination.
struct Travelling {
  View packed, received;

  Travelling(const Traffic& traffic, DType dtype, int64_t columns, WorkspaceAllocator& allocator)
      : packed(allocator.matrix(dtype, traffic.packed_rows, columns)),
        received(allocator.matrix(dtype, traffic.room, columns)) {}
};

/// The workspace. Results go back to the packed rows that their inputs have left.
struct RoundBuffers {
  Travelling x, weights, dy;
  View result, d_weights;  // At the destination. The result is y or dx.
  RowSum sum;
  GroupedMlp mlp;

  RoundBuffers(const Traffic& traffic, const Activate& activate, Views in,
               WorkspaceAllocator& allocator)
      : x(traffic, in[kRoundsX].dtype, in[kRoundsX].columns, allocator),
        weights(traffic, DType::F32, ceil_div(in[kRoundsWeights].columns, traffic.group.size),
                allocator),
        dy(traffic, in[kRoundsDy].dtype, in[kRoundsDy].columns, allocator),
        result(allocator.matrix(x.received.dtype, traffic.room, x.received.columns)),
        d_weights(allocator.matrix(DType::F32, traffic.room, weights.received.columns)),
        sum(in[kRoundsX], allocator),
        mlp(activate, inputs(in, {0, traffic.room}), in[kRoundsDy] ? Pass::Backward : Pass::Forward,
            allocator) {}

  GroupedMlp::Inputs inputs(Views in, Range rows) const {
    return {x.received.slice(rows), weights.received.slice(rows), in.subspan(kRoundsMatrices)};
  }
};

/// Both passes. The backward one has an output for each input.
struct FurtherRounds final : Op {
  Traffic traffic;
  Activate activate;
  Pass pass;

  FurtherRounds(const Traffic& given, Activate function, Pass which)
      : traffic(given), activate(std::move(function)), pass(which) {}
  std::string_view name() const override {
    return pass == Pass::Forward ? "further_rounds" : "further_rounds_backward";
  }
  bool is_dynamic() const override { return true; }
  const graph::ProcessGroup* driven_group() const override { return &traffic.group; }
  bool can_accumulate(size_t /*output*/) const override { return pass == Pass::Backward; }
  bool can_omit(size_t output) const override { return output >= kRoundsMatrices; }
  int64_t workspace_bytes(Views in, Views /*out*/, const Target& target) const override {
    WorkspaceAllocator allocator = workspace_at();
    const RoundBuffers buffers(traffic, activate, in, allocator);
    return allocator.used() + buffers.mlp.kernel_workspace_bytes(target);
  }

  void run(const Launch& launch) const override {
    const Exchange exchange(traffic, download(launch.kernels, launch.in[kRoundsCounts]));
    if (exchange.rounds() > 1) return run_rounds(launch, exchange);
    for (size_t i = 0; i < launch.out.size(); ++i) {
      if (launch.out[i] && !launch.accumulates[i]) launch.kernels.fill(launch.out[i], 0);
    }
  }

  void run_rounds(const Launch& launch, const Exchange& exchange) const {
    const kernels::Kernels& kernels = launch.kernels;
    const Views in = launch.in;
    WorkspaceAllocator allocator = workspace_at(launch.workspace);
    const RoundBuffers own(traffic, activate, in, allocator);
    const auto pack = [&](RoundsInput input, Columns columns, const Travelling& to) {
      pack_rows(kernels, in[input], in[kRoundsLists], exchange.own_counts(), columns, to.packed);
    };
    pack(kRoundsX, Columns::All, own.x);
    pack(kRoundsWeights, Columns::OfDestination, own.weights);
    if (pass == Pass::Backward) pack(kRoundsDy, Columns::All, own.dy);

    const Range rounds{1, exchange.rounds()};
    for (int64_t round = rounds.begin; round < rounds.end; ++round) {
      const auto cross = [&](Way way, const View& from, const View& to) {
        download(kernels, in[kRoundsCounts]);  // This waits for the kernels so far.
        launch.collectives->stream().run(
            [&] { exchange.all_to_all(*launch.collectives, way, round, from, to); });
      };
      const Range rows{0, exchange.received(round).back().end};
      cross(Way::ToExperts, own.x.packed, own.x.received);
      cross(Way::ToExperts, own.weights.packed, own.weights.received);
      if (pass == Pass::Forward) {
        own.mlp.forward(kernels, own.inputs(in, rows), own.result.slice(rows));
      } else {
        cross(Way::ToExperts, own.dy.packed, own.dy.received);
        std::vector<bool> accumulates(launch.accumulates.begin() + kRoundsMatrices,
                                      launch.accumulates.end());
        if (round > rounds.begin) accumulates.assign(accumulates.size(), true);
        own.mlp.backward(kernels, own.inputs(in, rows), own.dy.received.slice(rows),
                         {own.result.slice(rows), own.d_weights.slice(rows), Write::Overwrite,
                          launch.out.subspan(kRoundsMatrices), accumulates});
        cross(Way::Back, own.d_weights, own.weights.packed);
      }
      cross(Way::Back, own.result, own.x.packed);
    }

    const auto unpack = [&](RoundsInput output, Columns columns, const Travelling& from) {
      own.sum.run(kernels, launch.out[output], launch.write(output), [&](const View& sum) {
        exchange.unpack(kernels, from.packed, in[kRoundsLists], columns, rounds, sum);
      });
    };
    unpack(kRoundsX, Columns::All, own.x);
    if (pass == Pass::Backward) unpack(kRoundsWeights, Columns::OfDestination, own.weights);
  }

  Tensors gradient(const VjpContext& node) const override {
    Tensors inputs = node.in;
    inputs[kRoundsDy] = node.d_out[0];
    Tensors gradients{inputs[kRoundsX].like(), inputs[kRoundsWeights].like(), {}, {}, {}};
    for (size_t i = kRoundsMatrices; i < inputs.size(); ++i)
      gradients.push_back(inputs[i].like_in_f32());
    return apply(FurtherRounds(traffic, activate, Pass::Backward), inputs, gradients);
  }
};

}  // namespace

Tensor further_rounds(Tensor x, Tensor weights, const Tensors& matrices, const Route& route,
                      graph::ProcessGroup group, const Activate& activate) {
  Traffic traffic = route.traffic;
  traffic.group = group;
  Tensors inputs{x, weights, route.lists, route.counts, {}};
  inputs.insert(inputs.end(), matrices.begin(), matrices.end());
  return apply(FurtherRounds(traffic, activate, Pass::Forward), inputs, {x.like()})[0];
}

}  // namespace braid::ops
