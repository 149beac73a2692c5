#include "braid/model/weight_list.h"

#include "braid/graph/op.h"
#include "braid/model/transformer.h"

namespace braid::model {

std::vector<WeightInfo> list_weights(const ModelConfig& config) {
  graph::Graph graph;
  Parameters parameters(graph, 0);
  token_logits(config, parameters, {graph.add(DType::I32, {{1, Axis::Token}}), 1});
  std::vector<WeightInfo> weights;
  for (const Parameter& parameter : parameters.all())
    weights.push_back({parameter.name, parameter.shape, parameter.is_mixing, parameter.role});
  return weights;
}

double flops_per_token(const ModelConfig& config, int64_t seq_len) {
  graph::Graph graph;
  Parameters parameters(graph, 0);
  token_logits(config, parameters, {graph.add(DType::I32, {{seq_len, Axis::Token}}), seq_len});
  double flops = 0;
  for (const graph::Node& node : graph.nodes) {
    std::vector<kernels::View> inputs(node.inputs.size());
    for (size_t i = 0; i < inputs.size(); ++i) {
      if (node.inputs[i] == graph::kAbsent) continue;
      const graph::Value& value = graph.values[node.inputs[i]];
      inputs[i] = {{}, value.dtype, rows_of(value.shape), columns_of(value.shape)};
    }
    flops += static_cast<double>(node.op->flops(inputs));
  }
  return 3 * flops / static_cast<double>(seq_len);
}

}  // namespace braid::model
