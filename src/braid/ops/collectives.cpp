#include "braid/ops/collectives.h"

#include "braid/comm/communicator.h"

namespace braid::ops {
namespace {

struct Collective : Op {
  std::vector<Range> parts;

  explicit Collective(std::vector<Range> given = {}) : parts(std::move(given)) {}
  bool communicates() const override { return true; }
};

struct AllGatherV final : Collective {
  using Collective::Collective;
  std::string_view name() const override { return "all_gather_v"; }
  void run(const Launch& launch) const override {
    launch.communicator.all_gather_v(launch.in[0].address, launch.out[0].address, parts,
                                     launch.in[0].dtype);
  }
  Tensors gradient(const Derivation& node) const override {
    const Tensor d_part = node.in[0].like();
    reduce_scatter_v(node.d_out[0], d_part, parts);
    return {d_part};
  }
};

struct ReduceScatterV final : Collective {
  using Collective::Collective;
  std::string_view name() const override { return "reduce_scatter_v"; }
  void run(const Launch& launch) const override {
    launch.communicator.reduce_scatter_v(launch.in[0].address, launch.out[0].address, parts,
                                         launch.in[0].dtype);
  }
  Tensors gradient(const Derivation& node) const override {
    const Tensor d_whole = node.in[0].like();
    all_gather_v(node.d_out[0], d_whole, parts);
    return {d_whole};
  }
};

struct AllReduce final : Collective {
  std::string_view name() const override { return "all_reduce"; }
  void run(const Launch& launch) const override {
    launch.communicator.all_reduce(launch.in[0].address, launch.out[0].address, launch.in[0].size(),
                                   launch.in[0].dtype);
  }
  Tensors gradient(const Derivation& node) const override {
    return apply(AllReduce{}, node.d_out, {node.in[0].like()});
  }
};

}  // namespace

void all_gather_v(Tensor part, Tensor whole, std::vector<Range> parts) {
  apply(AllGatherV(std::move(parts)), {part}, {whole});
}

void reduce_scatter_v(Tensor whole, Tensor part, std::vector<Range> parts) {
  apply(ReduceScatterV(std::move(parts)), {whole}, {part});
}

void all_reduce(Tensor x, Tensor sum) {
  expect_shape("all_reduce", "the sum", sum, sizes_of(x.shape()));
  apply(AllReduce{}, {x}, {sum});
}

}  // namespace braid::ops
