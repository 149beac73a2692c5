#include "braid/inference/upload_weights.h"

#include <algorithm>

namespace braid::inference {

ReadWeight weights_of(const SavedModel& saved) {
  return [&saved](const model::Parameter& parameter) {
    return saved.read(parameter.name, parameter.shape);
  };
}

void upload_weights(std::span<const model::Parameter> parameters, const ReadWeight& read,
                    const executor::Executor& executor, Device& device) {
  for (const model::Parameter& parameter : parameters) {
    const std::vector<float> weights = read(parameter);
    const Address place = executor.address(parameter.tensor.id());
    if (parameter.tensor.dtype() == DType::F32) {
      device.upload(weights, place);
    } else {
      std::vector<Bf16> rounded(weights.size());
      std::transform(weights.begin(), weights.end(), rounded.begin(), to_bf16);
      device.upload(rounded, place);
    }
  }
}

}  // namespace braid::inference
