#include "braid/model/weight_list.h"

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

}  // namespace braid::model
