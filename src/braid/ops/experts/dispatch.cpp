#include "braid/ops/experts/dispatch.h"

#include "braid/comm/collectives/collectives.h"
#include "braid/ops/collectives.h"
#include "braid/ops/experts/rows.h"

namespace braid::ops {
namespace {

Tensor pack(Tensor x, const Route& route, Columns columns);
Tensor unpack(Tensor packed, const Route& route, Columns columns, Tensor like);
Tensor all_to_all(Tensor x, const Route& route, Way way);

/// An op whose gradient takes the same route.
struct RoutedOp : Op {
  Route route;
  Columns columns;

  RoutedOp(const Route& given, Columns moved) : route(given), columns(moved) {}
  bool is_dynamic() const override { return true; }
};

/// Reads only this rank's counts, so that it does not wait for the other ranks.
struct Pack final : RoutedOp {
  using RoutedOp::RoutedOp;
  std::string_view name() const override { return "pack_tokens"; }
  void run(const Launch& launch) const override {
    if (!route.traffic.sends(route.traffic.group.rank)) return;
    pack_rows(launch.kernels, launch.in[0], launch.in[1], download(launch.kernels, launch.in[2]),
              columns, launch.out[0]);
  }
  Tensors gradient(const VjpContext& node) const override {
    return {unpack(node.d_out[0], route, columns, node.in[0]), {}, {}};
  }
};

struct Unpack final : RoutedOp {
  using RoutedOp::RoutedOp;
  std::string_view name() const override { return "unpack_tokens"; }
  int64_t workspace_bytes(Views /*in*/, Views out, const Target& /*target*/) const override {
    kernels::WorkspaceAllocator allocator = workspace_at();
    [[maybe_unused]] const RowSum sum(out[0], allocator);
    return allocator.used();
  }
  void run(const Launch& launch) const override {
    const Exchange exchange(route.traffic, download(launch.kernels, launch.in[2]));
    kernels::WorkspaceAllocator allocator = workspace_at(launch.workspace);
    RowSum(launch.out[0], allocator)
        .run(launch.kernels, launch.out[0], kernels::Write::Overwrite, [&](const auto& sum) {
          exchange.unpack(launch.kernels, launch.in[0], launch.in[1], columns, {0, 1}, sum);
        });
  }
  Tensors gradient(const VjpContext& node) const override {
    return {pack(node.d_out[0], route, columns), {}, {}};
  }
};

struct AllToAllV final : Op {
  Route route;
  Way way;

  AllToAllV(const Route& given, Way direction) : route(given), way(direction) {}
  std::string_view name() const override { return "all_to_all_v"; }
  CollectiveKind collective() const override { return CollectiveKind::AllToAll; }
  bool is_dynamic() const override { return true; }
  const ProcessGroup* process_group() const override { return &route.traffic.group; }
  int64_t sent_bytes(Views in, Views /*out*/) const override {
    const double crossing = route.traffic.mean_rows * (1 - 1.0 / route.traffic.group.size);
    return static_cast<int64_t>(crossing) * in[0].columns * size_of(in[0].dtype);
  }
  void run(const Launch& launch) const override {
    std::vector<int32_t> counts(launch.in[1].size());
    launch.collectives->download(launch.in[1].address, counts);
    Exchange(route.traffic, std::move(counts))
        .all_to_all(*launch.collectives, way, 0, launch.in[0], launch.out[0]);
  }
  Tensors gradient(const VjpContext& node) const override {
    return {all_to_all(node.d_out[0], route, way == Way::Back ? Way::ToExperts : Way::Back), {}};
  }
};

Tensor pack(Tensor x, const Route& route, Columns columns) {
  const int64_t width =
      ceil_div(x.dim(1).size, columns == Columns::All ? 1 : route.traffic.group.size);
  const Tensor packed = x.graph().add(x.dtype(), {{route.traffic.packed_rows}, {width}});
  return apply(Pack(route, columns), {x, route.lists, route.own_counts}, {packed})[0];
}

Tensor unpack(Tensor packed, const Route& route, Columns columns, Tensor like) {
  return apply(Unpack(route, columns), {packed, route.lists, route.counts}, {like.like()})[0];
}

Tensor all_to_all(Tensor x, const Route& route, Way way) {
  const Tensor arrived = way == Way::Back ? x.with_rows("returned/", {route.traffic.packed_rows})
                                          : x.with_rows("received/", {route.traffic.room});
  return apply(AllToAllV(route, way), {x, route.counts}, {arrived})[0];
}

}  // namespace

Route route_tokens(Tensor weights, const Traffic& traffic) {
  graph::Graph& graph = weights.graph();
  const Dim ranks{traffic.group.size};
  const Route route{traffic, graph.add(DType::I32, {ranks, {weights.dim(0).size}}),
                    graph.add(DType::I32, {{1}, ranks}), graph.add(DType::I32, {ranks, ranks})};
  const auto list = [](const Launch& launch) {
    const kernels::View& counts = launch.out[1];
    launch.kernels.list_routed(launch.in[0], launch.out[0],
                               {counts.address, counts.dtype, counts.size(), 1});
  };
  apply(LambdaOp("list_destinations", list), {weights}, {route.lists, route.own_counts});
  all_gather_v(route.own_counts, route.counts, traffic.group);
  return route;
}

Tensor dispatch(Tensor x, const Route& route, Columns columns) {
  return all_to_all(pack(x, route, columns), route, Way::ToExperts);
}

Tensor combine(Tensor results, const Route& route, Tensor like) {
  return unpack(all_to_all(results, route, Way::Back), route, Columns::All, like);
}

}  // namespace braid::ops
