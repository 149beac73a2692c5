#include "braid/graph/graph.h"

#include <array>
#include <utility>

#include "braid/graph/op.h"

namespace braid::graph {

std::string_view name_of(Segment segment) {
  constexpr std::array<std::string_view, kSegments> kNames{
      "begin",    "receive",         "forward",         "send",   "receive_gradient",
      "backward", "send_gradient",   "weight_gradient", "totals", "update",
      "evaluate", "sync_parameters", "prefill",         "decode"};
  return kNames.at(static_cast<size_t>(segment));
}

std::vector<ValueId> Node::operands() const {
  std::vector<ValueId> all = inputs;
  all.insert(all.end(), outputs.begin(), outputs.end());
  std::erase(all, kAbsent);
  return all;
}

DType Tensor::dtype() const { return graph_->values.at(id_).dtype; }

Shape Tensor::shape() const { return graph_->values.at(id_).shape; }

Tensor Tensor::named(std::string name) const {
  if (!*this) return *this;
  graph_->values[id_].name = std::move(name);
  graph_->values[id_].is_flat_buffer = false;
  return *this;
}

Tensor Tensor::as_output() const {
  graph_->values.at(id_).storage = Storage::Output;
  return *this;
}

Tensor Tensor::like() const { return *this ? graph_->add(dtype(), shape()) : Tensor{}; }

Tensor Tensor::like_in_f32() const { return graph_->add(DType::F32, shape()); }

Tensor Tensor::with_rows(const std::string& prefix, Dim rows) const {
  Shape other = shape();
  other.front() = rows;
  return graph_->add({prefix + graph_->values[id_].name, dtype(), std::move(other)});
}

Tensor Tensor::view(int64_t first, Shape shape) const {
  const Value& whole = graph_->values.at(id_);
  return graph_->add({whole.name, whole.dtype, std::move(shape), whole.storage, id_,
                      first * size_of(whole.dtype), whole.is_flat_buffer});
}

Tensor Graph::add(Value value) {
  values.push_back(std::move(value));
  return {*this, static_cast<ValueId>(values.size() - 1)};
}

void Graph::add(std::shared_ptr<const Op> op, const Tensors& inputs, const Tensors& outputs) {
  Node node{std::move(op), {}, {}, std::vector<bool>(outputs.size()), segment, scope};
  for (const Tensor& input : inputs) node.inputs.push_back(input.id());
  for (const Tensor& output : outputs) {
    node.outputs.push_back(output.id());
    if (output && values[output.id()].name.empty()) {
      values[output.id()].name = fmt::format("{}.{}", node.op->name(), output.id());
    }
  }
  nodes.push_back(std::move(node));
}

Tensors Graph::tensors(const std::vector<ValueId>& ids) {
  Tensors result;
  for (const ValueId id : ids) result.emplace_back(*this, id);
  return result;
}

void Graph::rebuild(const std::function<void(Node, size_t)>& visit) {
  std::vector<Node> old = std::exchange(nodes, {});
  for (size_t index = 0; index < old.size(); ++index) {
    segment = old[index].segment;
    scope = old[index].scope;
    visit(std::move(old[index]), index);
  }
}

std::pair<ValueId, int64_t> root_of(const std::vector<Value>& values, ValueId id) {
  int64_t offset = 0;
  for (; values[id].base != kAbsent; id = values[id].base) offset += values[id].offset_bytes;
  return {id, offset};
}

}  // namespace braid::graph
