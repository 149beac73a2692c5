#include "braid/parallel/buckets.h"

#include "braid/comm/communicator.h"
#include "braid/ops/collectives.h"

namespace braid::parallel {

Bucket::Bucket(const graph::Tensors& parameters, DataRank place) {
  graph::Graph& graph = parameters.front().graph();
  // Each parameter starts on a cache line. The gaps hold zeros, which AdamW leaves so.
  std::vector<Range> places;
  for (const graph::Tensor& parameter : parameters) {
    const int64_t begin =
        places.empty() ? 0 : round_up(places.back().end, kAlignment / size_of(DType::F32));
    places.push_back({begin, begin + size_of(parameter.shape())});
  }
  const Shape shape{{places.back().end}};
  const std::string from = graph.values[parameters.front().id()].name;
  weights_ = graph.add({"the weights from " + from, DType::F32, shape, graph::Storage::Pool});
  gradients_ = graph.add({"the gradients from " + from, DType::F32, shape, graph::Storage::Sum});
  parts_ = comm::split_parts(size_of(shape), place.ranks);
  const Range owned = parts_[place.rank];
  owned_weights_ = weights_.view(owned.begin, {{owned.size()}});
  owned_gradients_ = gradients_.view(owned.begin, {{owned.size()}});

  for (size_t i = 0; i < parameters.size(); ++i) {
    const graph::Tensor& parameter = parameters[i];
    const int64_t first = places[i].begin;
    graph.values[parameter.id()].base = weights_.id();
    graph.values[parameter.id()].offset_bytes = first * size_of(DType::F32);
    const std::string gradient_name = "grad/" + graph.values[parameter.id()].name;
    const Range mine = intersect(places[i], owned);
    members_.push_back({parameter, gradients_.view(first, parameter.shape()).named(gradient_name),
                        boxes_of(mine.shifted(-first), columns_of(parameter.shape())),
                        mine.begin - owned.begin});
  }
}

void Bucket::reduce_gradients() const {
  if (parts_.size() > 1) ops::reduce_scatter_v(gradients_, owned_gradients_, parts_);
}

void Bucket::publish_weights() const {
  if (parts_.size() > 1) ops::all_gather_v(owned_weights_, weights_, parts_);
}

std::vector<Bucket> fill_buckets(const graph::Tensors& parameters, int64_t bucket_bytes,
                                 DataRank place) {
  std::vector<Bucket> buckets;
  graph::Tensors open;
  int64_t bytes = 0;
  for (const graph::Tensor& parameter : parameters) {
    open.push_back(parameter);
    bytes += size_of(parameter.shape()) * size_of(DType::F32);
    if (bytes < bucket_bytes && &parameter != &parameters.back()) continue;
    buckets.emplace_back(open, place);
    open.clear();
    bytes = 0;
  }
  return buckets;
}

}  // namespace braid::parallel
