#include "braid/compiler/weight_groups.h"

#include "braid/config/weight_groups.h"

namespace braid::compiler {

GroupedWeights group_weights(const Config& config, const model::Parameters& parameters) {
  GroupedWeights weights;
  std::vector<optim::WeightGroup> groups;
  for (const model::Parameter& parameter : parameters.all()) {
    const optim::WeightGroup group = config::group_of(
        config, {parameter.name, parameter.shape, parameter.is_mixing, parameter.role});
    const auto index = static_cast<int>(std::ranges::find(groups, group) - groups.begin());
    if (index == std::ssize(groups)) groups.push_back(group);
    weights[parameter.tensor.id()] = {parameter.shape, group, index};
    parameter.tensor.graph().values[parameter.tensor.id()].needs_gradient = group.has_gradient();
  }
  return weights;
}

}  // namespace braid::compiler
