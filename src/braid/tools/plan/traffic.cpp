#include "braid/tools/plan/traffic.h"

#include <map>

#include "braid/comm/collectives/tree_collectives.h"
#include "braid/parallel/communicators.h"

namespace braid::plan {
namespace {

/// Collectives that move nothing, and count the messages that would leave the node.
class DryCollectives final : public comm::Collectives {
 public:
  explicit DryCollectives(const comm::Hierarchy& hierarchy) : hierarchy_(hierarchy) {}

  Stream& stream() override { throw Error("a plan has no streams"); }
  void download(Address /*from*/, std::span<int32_t> /*to*/) override {
    throw Error("a plan has no tensors");
  }
  int64_t sent_bytes() const override { throw Error("ops count their own bytes"); }
  comm::Crossing crossing() const override { return crossing_; }

  void all_gather_v(Address part, Address whole, comm::Parts parts, DType dtype) override {
    Tree(*this, dtype).all_gather_v(part, whole, parts);
  }
  void reduce_scatter_v(Address whole, Address part, comm::Parts parts, DType dtype) override {
    Tree(*this, dtype).reduce_scatter_v(whole, part, parts);
  }
  void all_reduce(Address input, Address output, int64_t count, DType dtype) override {
    Tree(*this, dtype).all_reduce(input, output, count);
  }
  void send_receive(std::span<const comm::Message> messages) override {
    for (const comm::Message& message : messages) {
      if (message.direction == comm::Operation::Send)
        send(message.peer, message.count * size_of(message.dtype));
    }
  }
  void all_to_all_v(Address /*input*/, comm::Parts to, Address /*output*/, comm::Parts /*from*/,
                    DType dtype) override {
    for (int peer = 0; peer < hierarchy_.size(); ++peer)
      send(peer, to[peer].size() * size_of(dtype));
  }

  void send(int peer, int64_t bytes) {
    if (hierarchy_.is_remote(peer)) crossing_.add_message(bytes);
  }

 private:
  class Tree final : public comm::TreeCollectives {
   public:
    Tree(DryCollectives& owner, DType dtype)
        : TreeCollectives(owner.hierarchy_, dtype, kHostScratchBytes), owner_(owner) {}

   private:
    Address scratch(int64_t /*bytes*/) override { return {}; }
    void copy(Address /*from*/, Address /*to*/, int64_t /*bytes*/) override {}
    void exchange(std::span<const comm::Message> messages) override {
      owner_.send_receive(messages);
    }
    void sum(const Terms& /*terms*/, Address /*result*/) override {}

    DryCollectives& owner_;
  };

  const comm::Hierarchy& hierarchy_;
  comm::Crossing crossing_;
};

class TrafficCounter {
 public:
  TrafficCounter(const compiler::ParallelPlan& plan, const compiler::StepProgram& step)
      : plan_(plan), step_(step) {}

  StepTraffic of(const executor::Task& task) {
    const executor::Program& program = step_.program;
    StepTraffic traffic;
    for (const executor::Instruction& instruction : program.segment(task)) {
      const graph::Node& node = instruction.node;
      if (!node.op->communicates() || !instruction.runs_in(task)) continue;
      const std::vector<kernels::View> in = program.extents(node.inputs, task.arguments);
      const std::vector<kernels::View> out = program.extents(node.outputs, task.arguments);
      const int64_t bytes = node.op->sent_bytes(in, out);
      traffic.sent_bytes += bytes;
      const auto kind = static_cast<parallel::GroupKind>(node.op->process_group()->id);
      if (plan_.mesh().stays_in_node(kind, plan_.config().ranks_per_node)) continue;
      DryCollectives dry(hierarchy_of(kind));
      if (node.op->is_dynamic()) {  // Routed tokens count as evenly spread.
        const int ranks = node.op->process_group()->size;
        for (int peer = 0; peer < ranks; ++peer) dry.send(peer, bytes / (ranks - 1));
      } else {
        node.op->run({kernels::Kernels{},
                      in,
                      out,
                      node.accumulates,
                      {},
                      task.arguments,
                      program.part,
                      &dry});
      }
      traffic.crossing += dry.crossing();
    }
    return traffic;
  }

 private:
  const comm::Hierarchy& hierarchy_of(parallel::GroupKind kind) {
    const Config& config = plan_.config();
    const auto node_of = [&](int rank) { return static_cast<int>(rank / config.ranks_per_node); };
    if (!hierarchies_.contains(kind))
      hierarchies_.emplace(kind, parallel::hierarchy_of(plan_.mesh(), kind, step_.rank, node_of,
                                                        config.train.reproducible));
    return hierarchies_.at(kind);
  }

  const compiler::ParallelPlan& plan_;
  const compiler::StepProgram& step_;
  std::map<parallel::GroupKind, comm::Hierarchy> hierarchies_;
};

}  // namespace

StepTraffic traffic_in_step(const compiler::ParallelPlan& plan, const compiler::StepProgram& step) {
  TrafficCounter counter(plan, step);
  std::map<executor::Task::Kind, StepTraffic> known;
  StepTraffic total;
  for (const executor::Task& task : plan.step_tasks(step.rank)) {
    const auto [entry, is_new] = known.try_emplace(task.kind());
    if (is_new) entry->second = counter.of(task);
    total.sent_bytes += entry->second.sent_bytes;
    total.crossing += entry->second.crossing;
  }
  return total;
}

}  // namespace braid::plan
