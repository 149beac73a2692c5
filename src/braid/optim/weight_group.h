#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace braid::optim {

/// What moves a weight.
enum class Method : uint8_t {
  Frozen,
  Balancing,  ///< A router's bias moves with the experts' loads, and has no gradient.
  AdamW,
  Muon,
};

/// The names of the method's state in a checkpoint. Each is shaped like the weight.
inline std::vector<std::string> state_names(Method method) {
  if (method == Method::AdamW) return {"m", "v"};
  if (method == Method::Muon) return {"momentum"};
  return {};
}

/// How some weights are updated, as in a parameter group of PyTorch's.
struct WeightGroup {
  Method method = Method::Frozen;
  double lr_scale = 0;
  double weight_decay = 0;

  bool has_gradient() const { return method == Method::AdamW || method == Method::Muon; }
  bool operator==(const WeightGroup&) const = default;
};

}  // namespace braid::optim
