#pragma once

#include <functional>
#include <string>
#include <vector>

#include "braid/graph/graph.h"

namespace braid::model {

/// Gives the initial value of the element with this index in the unsharded tensor.
using Initializer = std::function<float(int64_t index)>;

enum class Role : uint8_t {
  Other,
  Projection,  ///< A matrix of an attention, an MLP or an expert.
  Buffer,      ///< No gradient moves it, as for a router's bias.
};

struct Parameter {
  std::string name;
  Shape shape;  ///< The unsharded shape. Parallelism may shrink `tensor`.
  graph::Tensor tensor;
  Initializer initial;
  bool is_mixing = false;  ///< It belongs to the residual path, so a plain model lacks it.
  Role role = Role::Other;
};

/// Declares a model's weights. An initial value depends only on the seed, the name and the index,
/// so models that share a weight initialise it alike, on any number of ranks.
class Parameters {
 public:
  static constexpr double kDeviation = 0.02;

  Parameters(graph::Graph& graph, uint64_t seed) : graph_(graph), seed_(seed) {}

  graph::Tensor add(const std::string& name, Shape shape, Initializer initial);
  graph::Tensor constant(const std::string& name, Shape shape, double value);
  graph::Tensor normal(const std::string& name, Shape shape, double deviation = kDeviation);

  /// Gives a role to `last`, the weight that was added last, and returns it.
  graph::Tensor as(Role role, graph::Tensor last) {
    all_.back().role = role;
    return last;
  }

  /// Marks the last `count` weights as mixing weights.
  void mark_mixing(int count) {
    for (; count > 0; --count) all_.end()[-count].is_mixing = true;
  }

  const std::vector<Parameter>& all() const { return all_; }

 private:
  graph::Graph& graph_;
  uint64_t seed_;
  std::vector<Parameter> all_;
};

}  // namespace braid::model
