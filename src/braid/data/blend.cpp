#include "braid/data/blend.h"

#include <numeric>
#include <set>
#include <tuple>

namespace braid::data {
namespace {

std::vector<double> weights_of(const std::vector<Blend::Source>& sources) {
  std::vector<double> weights(sources.size());
  std::ranges::transform(sources, weights.begin(), &Blend::Source::weight);
  return weights;
}

}  // namespace

BlendOrder::BlendOrder(const std::vector<double>& weights) : sources_(weights.size()) {
  const double total = std::accumulate(weights.begin(), weights.end(), 0.0);
  std::set<std::pair<uint64_t, size_t>> roots;
  const auto add = [&](Node node) {
    roots.emplace(node.weight, nodes_.size());
    nodes_.push_back(node);
  };
  for (const double weight : weights) add({static_cast<uint64_t>(weight / total * 0x1p62)});
  while (roots.size() > 1) {
    const auto first = roots.extract(roots.begin()).value();
    const auto second = roots.extract(roots.begin()).value();
    add({first.first + second.first, first.second, second.second});
  }
}

int64_t BlendOrder::first_share(const Node& node, int64_t sequences) const {
  if (node.weight == 0) return 0;
  const __uint128_t scaled = __uint128_t{nodes_[node.first].weight} * sequences;
  return static_cast<int64_t>((scaled + node.weight / 2) / node.weight);
}

BlendOrder::Draw BlendOrder::at(int64_t place) const {
  size_t index = nodes_.size() - 1;
  while (index >= sources_) {
    const Node& node = nodes_[index];
    const int64_t before = first_share(node, place);
    const bool is_firsts = first_share(node, place + 1) > before;
    index = is_firsts ? node.first : node.second;
    place = is_firsts ? before : place - before;
  }
  return {index, place};
}

std::vector<int64_t> BlendOrder::counts(int64_t sequences) const {
  std::vector<int64_t> counts(nodes_.size());
  counts.back() = sequences;
  for (size_t index = nodes_.size(); index-- > sources_;) {
    const Node& node = nodes_[index];
    counts[node.first] = first_share(node, counts[index]);
    counts[node.second] = counts[index] - counts[node.first];
  }
  counts.resize(sources_);
  return counts;
}

Blend::Blend(std::vector<Source> sources)
    : sources_(std::move(sources)), order_(weights_of(sources_)) {}

int64_t Blend::count() const {
  int64_t sum = 0;
  for (const Source& source : sources_) sum += source.weight > 0 ? source.dataset.count() : 0;
  return sum;
}

void Blend::read(Range places, Batch& batch) const {
  for (int64_t place = places.begin; place < places.end; ++place) {
    const BlendOrder::Draw draw = order_.at(place);
    sources_[draw.source].dataset.read({draw.place, draw.place + 1}, batch);
  }
}

std::vector<FilePart> Blend::locate(Range places) const {
  std::vector<FilePart> parts;
  for (int64_t place = places.begin; place < places.end; ++place) {
    const BlendOrder::Draw draw = order_.at(place);
    std::ranges::move(sources_[draw.source].dataset.locate(draw.place), std::back_inserter(parts));
  }
  std::ranges::sort(parts, {},
                    [](const FilePart& part) { return std::tie(part.path, part.tokens.begin); });
  std::vector<FilePart> joined;
  for (const FilePart& part : parts) {
    if (joined.empty() || joined.back().path != part.path ||
        joined.back().tokens.end < part.tokens.begin)
      joined.push_back(part);
    joined.back().tokens.end = std::max(joined.back().tokens.end, part.tokens.end);
  }
  return joined;
}

}  // namespace braid::data
