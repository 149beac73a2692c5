#include "braid/ops/collectives.h"

#include "braid/comm/collectives/collectives.h"
#include "braid/ops/sums.h"

namespace braid::ops {
namespace {

struct Collective : Op {
  ProcessGroup group;
  RowSplit cut;

  explicit Collective(ProcessGroup ranks, RowSplit given = nullptr)
      : group(ranks), cut(std::move(given)) {}
  const ProcessGroup* process_group() const override { return &group; }

  std::vector<Range> parts_of(const kernels::View& whole) const {
    std::vector<Range> parts = cut ? cut(whole.rows) : comm::split_parts(whole.rows, group.size);
    for (Range& part : parts) part = {part.begin * whole.columns, part.end * whole.columns};
    return parts;
  }
};

struct AllGatherV final : Collective {
  using Collective::Collective;
  std::string_view name() const override { return "all_gather_v"; }
  CollectiveKind collective() const override { return CollectiveKind::AllGather; }
  int64_t sent_bytes(Views in, Views /*out*/) const override {
    return in[0].bytes() * (group.size - 1);
  }
  void run(const Launch& launch) const override {
    launch.collectives->all_gather_v(launch.in[0].address, launch.out[0].address,
                                     parts_of(launch.out[0]), launch.in[0].dtype);
  }
  Tensors gradient(const VjpContext& node) const override {
    const Tensor d_shard = node.in[0].like();
    reduce_scatter_v(node.d_out[0], d_shard, group, cut);
    return {d_shard};
  }
};

struct ReduceScatterV final : Collective {
  using Collective::Collective;
  std::string_view name() const override { return "reduce_scatter_v"; }
  int64_t sent_bytes(Views in, Views out) const override { return in[0].bytes() - out[0].bytes(); }
  void run(const Launch& launch) const override {
    launch.collectives->reduce_scatter_v(launch.in[0].address, launch.out[0].address,
                                         parts_of(launch.in[0]), launch.in[0].dtype);
  }
  Tensors gradient(const VjpContext& node) const override {
    const Tensor d_whole = node.in[0].like();
    all_gather_v(node.d_out[0], d_whole, group, cut);
    return {d_whole};
  }
};

struct AllReduce final : Collective {
  using Collective::Collective;
  std::string_view name() const override { return "all_reduce"; }
  int64_t sent_bytes(Views in, Views /*out*/) const override {
    return comm::sent_in_all_reduce(in[0].size(), group.rank, group.size) * size_of(in[0].dtype);
  }
  void run(const Launch& launch) const override {
    launch.collectives->all_reduce(launch.in[0].address, launch.out[0].address, launch.in[0].size(),
                                   launch.in[0].dtype);
  }
  Tensors gradient(const VjpContext& node) const override {
    return apply(AllReduce(group), node.d_out, {node.in[0].like()});
  }
};

struct FixedAllToAllV final : Collective {
  std::vector<Range> sent, received;

  FixedAllToAllV(ProcessGroup ranks, std::vector<Range> out, std::vector<Range> in)
      : Collective(ranks), sent(std::move(out)), received(std::move(in)) {}
  std::string_view name() const override { return "all_to_all_v"; }
  CollectiveKind collective() const override { return CollectiveKind::AllToAll; }
  int64_t sent_bytes(Views in, Views /*out*/) const override {
    int64_t elements = -sent[group.rank].size();
    for (const Range part : sent) elements += part.size();
    return elements * size_of(in[0].dtype);
  }
  void run(const Launch& launch) const override {
    launch.collectives->all_to_all_v(launch.in[0].address, sent, launch.out[0].address, received,
                                     launch.in[0].dtype);
  }
};

/// Sends its inputs, or receives its outputs.
struct Transfer final : Op {
  PipelinePeer neighbour;
  comm::Operation direction;
  /// Both stages decide this on the whole model's graph, before other passes change their own.
  std::vector<bool> has_gradient;

  Transfer(const PipelinePeer& given, comm::Operation way, const Tensors& values)
      : neighbour(given), direction(way) {
    for (const Tensor value : values) {
      has_gradient.push_back(value.graph().values[value.id()].needs_gradient &&
                             (value.dtype() == DType::F32 || value.dtype() == DType::BF16));
    }
  }
  bool sends() const { return direction == comm::Operation::Send; }
  std::string_view name() const override { return sends() ? "send" : "receive"; }
  const ProcessGroup* process_group() const override { return &neighbour.values; }
  int64_t sent_bytes(Views in, Views /*out*/) const override {
    int64_t bytes = 0;
    for (const kernels::View& view : in) bytes += view.bytes();
    return bytes;
  }
  void run(const Launch& launch) const override {
    std::vector<comm::Message> messages;
    for (const kernels::View& view : sends() ? launch.in : launch.out) {
      messages.push_back({direction, neighbour.peer, view.address, view.size(), view.dtype});
    }
    launch.collectives->send_receive(messages);
  }
  Tensors gradient(const VjpContext& node) const override {
    const Tensors& values = sends() ? node.in : node.out;
    Tensors gradients(values.size());
    Tensors transferred;
    for (size_t i = 0; i < values.size(); ++i) {
      if (!has_gradient[i]) continue;
      gradients[i] = !sends() && node.d_out[i] ? node.d_out[i] : values[i].like();
      transferred.push_back(gradients[i]);
      if (sends() || node.d_out[i]) continue;
      clear(gradients[i]);
      values[i].graph().nodes.back().segment = graph::Segment::Backward;
    }
    const PipelinePeer back{neighbour.gradients, neighbour.values, neighbour.peer};
    if (!transferred.empty()) sends() ? receive(transferred, back) : send(transferred, back);
    return sends() ? gradients : Tensors{};
  }
};

}  // namespace

RowSplit cut_at_multiples(int ranks, int64_t unit) {
  return [=](int64_t rows) { return comm::split_parts(rows, ranks, unit); };
}

void all_gather_v(Tensor part, Tensor whole, ProcessGroup group, RowSplit cut) {
  apply(AllGatherV(group, std::move(cut)), {part}, {whole});
}

void reduce_scatter_v(Tensor whole, Tensor part, ProcessGroup group, RowSplit cut) {
  apply(ReduceScatterV(group, std::move(cut)), {whole}, {part});
}

void all_reduce(Tensor x, Tensor sum, ProcessGroup group) {
  expect_shape("all_reduce", "the sum", sum, sizes_of(x.shape()));
  apply(AllReduce(group), {x}, {sum});
}

void all_to_all_v(Tensor from, std::vector<Range> sent, Tensor to, std::vector<Range> received,
                  ProcessGroup group) {
  apply(FixedAllToAllV(group, std::move(sent), std::move(received)), {from}, {to});
}

void send(const Tensors& values, const PipelinePeer& to) {
  values.front().graph().add(std::make_shared<Transfer>(to, comm::Operation::Send, values), values,
                             {});
}

void receive(const Tensors& values, const PipelinePeer& from) {
  apply(Transfer(from, comm::Operation::Recv, values), {}, values);
}

}  // namespace braid::ops
