#include "braid/telemetry/mixing_probe.h"

#include <cmath>
#include <cstring>
#include <numeric>

#include "braid/comm/collectives/host.h"
#include "braid/model/sublayer.h"

namespace braid::telemetry {
namespace {

/// One N x N matrix for each token. Like the kernels' `res`, each is H transposed.
using Matrices = std::vector<double>;

Matrices identities(size_t tokens, int64_t n) {
  Matrices all(tokens * n * n);
  for (size_t i = 0; i < all.size(); ++i) all[i] = i % (n * n) % (n + 1) == 0 ? 1 : 0;
  return all;
}

Matrices batched_matmul(const Matrices& a, const Matrices& b, int64_t n) {
  Matrices product(a.size());
  for (int64_t row = 0; row < std::ssize(a) / n; ++row) {
    for (int64_t k = 0; k < n; ++k) {
      for (int64_t j = 0; j < n; ++j)
        product[row * n + j] += a[row * n + k] * b[(row / n * n + k) * n + j];
    }
  }
  return product;
}

/// Sums each matrix's gain: the largest absolute sum of a line, whose elements are `along` apart.
double gains(const Matrices& all, int64_t n, int64_t along) {
  double total = 0;
  for (size_t first = 0; first < all.size(); first += n * n) {
    double largest = 0;
    for (int64_t line = 0; line < n; ++line) {
      double sum = 0;
      for (int64_t i = 0; i < n; ++i) sum += all[first + line * (n / along) + i * along];
      largest = std::max(largest, std::abs(sum));
    }
    total += largest;
  }
  return total;
}

double identity_distances(const Matrices& all, int64_t n) {
  const Matrices one = identities(1, n);
  double total = 0;
  for (auto matrix = all.begin(); matrix != all.end(); matrix += n * n) {
    total += std::sqrt(std::inner_product(one.begin(), one.end(), matrix, 0.0, std::plus(),
                                          [](double a, double b) { return (a - b) * (a - b); }));
  }
  return total;
}

std::vector<int64_t> spread_over(int64_t sublayers) {
  const int64_t count = std::min<int64_t>(sublayers, 6);
  std::vector<int64_t> some(count);
  for (int64_t i = 1; i < count; ++i) some[i] = i * (sublayers - 1) / (count - 1);
  return some;
}

}  // namespace

MixingProbe::MixingProbe(const model::ModelConfig& model, const executor::Program& program,
                         std::vector<int> first_sublayers)
    : n_(model.streams),
      first_sublayers_(std::move(first_sublayers)),
      sublayers_(std::ssize(model::sublayers_of(model))),
      shown_(spread_over(sublayers_)),
      sums_(MixingMetrics::kMeasures * sublayers_ + 2 * shown_.size() * n_ * n_) {
  std::map<std::string, graph::ValueId> written;
  for (const graph::Node* node : program.nodes(graph::Segment::Forward)) {
    for (const graph::ValueId id : node->outputs) {
      if (id != graph::kAbsent) written[program.values[id].name] = id;
    }
  }
  for (const auto& [scope, kind, name] : model::sublayers_of(model)) {
    if (written.contains(name + ".res")) res_ids_[written[name + ".res"]] = scope.sublayer;
    if (written.contains(name + ".streams"))
      stream_ids_[written[name + ".streams"]] = scope.sublayer;
  }
}

executor::Taps MixingProbe::taps() const {
  executor::Taps taps;
  for (const auto& entry : res_ids_) taps[entry.first] = executor::Tap::Written;
  for (const auto& entry : stream_ids_) taps[entry.first] = executor::Tap::StreamSimilarity;
  return taps;
}

void MixingProbe::add_readings(const executor::Readings& readings) {
  for (const auto& [id, sublayer] : res_ids_) {
    const std::vector<float> res = readings.at(id).elements<float>();
    res_[sublayer].assign(res.begin(), res.end());
  }
  for (const auto& [id, sublayer] : stream_ids_) {
    const std::vector<double> cosines = readings.at(id).elements<double>();
    sum(MixingMetrics::kStreamSimilarity, sublayer) =
        std::accumulate(cosines.begin(), cosines.end(), 0.0);
  }
}

/// The product of the matrices in one piece of the model, from the stage that has it.
Matrices MixingProbe::product_of(int piece, size_t tokens, comm::Communicator& stages) const {
  Matrices product = identities(tokens, n_);
  const Range sublayers = sublayers_in(piece);
  for (const auto& [sublayer, res] : res_) {
    if (sublayers.contains(sublayer)) product = batched_matmul(product, res, n_);
  }
  // A stage without matrices does not know the tokens, and leaves the product alone.
  const bool is_own = piece % stages.size() == stages.rank();
  const std::string bytes = comm::all_gather(
      stages, {reinterpret_cast<const char*>(product.data()),
               is_own ? product.size() * sizeof(double) : 0})[piece % stages.size()];
  if (tokens > 0) std::memcpy(product.data(), bytes.data(), bytes.size());
  return product;
}

Range MixingProbe::sublayers_in(int piece) const {
  const bool is_last = piece + 1 == std::ssize(first_sublayers_);
  return {first_sublayers_[piece], is_last ? sublayers_ : first_sublayers_[piece + 1]};
}

void MixingProbe::add_matrices(int64_t sublayer, const Matrices& res, const Matrices& product) {
  const auto place = std::ranges::find(shown_, sublayer);
  if (place == shown_.end()) return;
  const int64_t size = n_ * n_;
  double* sums =
      &sums_[MixingMetrics::kMeasures * sublayers_ + 2 * size * (place - shown_.begin())];
  for (int64_t i = 0; i < std::ssize(res); ++i) {
    const int64_t transposed = i % n_ * n_ + i % size / n_;
    sums[transposed] += res[i];
    sums[size + transposed] += product[i];
  }
}

MixingMetrics MixingProbe::finish(int64_t batch_tokens, comm::Communicator& world,
                                  comm::Communicator* stages) {
  const size_t tokens = res_.empty() ? 0 : res_.begin()->second.size() / (n_ * n_);
  const int pieces = static_cast<int>(first_sublayers_.size());
  std::vector<Matrices> of_pieces(pieces, identities(tokens, n_));
  for (int piece = 0; stages != nullptr && piece < pieces; ++piece)
    of_pieces[piece] = product_of(piece, tokens, *stages);

  Matrices before = identities(tokens, n_), after = before;
  for (int piece = 0; piece < pieces; ++piece) {
    Matrices product = before;
    for (const auto& [sublayer, res] : res_) {
      if (!sublayers_in(piece).contains(sublayer)) continue;
      product = batched_matmul(product, res, n_);
      sum(MixingMetrics::kRowSum, sublayer) = gains(res, n_, n_);
      sum(MixingMetrics::kColumnSum, sublayer) = gains(res, n_, 1);
      sum(MixingMetrics::kProductRowSum, sublayer) = gains(product, n_, n_);
      sum(MixingMetrics::kProductColumnSum, sublayer) = gains(product, n_, 1);
      sum(MixingMetrics::kIdentityDistance, sublayer) = identity_distances(res, n_);
      add_matrices(sublayer, res, product);
    }
    before = batched_matmul(before, of_pieces[piece], n_);
  }
  for (int piece = pieces - 1; piece >= 0; --piece) {
    Matrices product = after;
    std::for_each(res_.rbegin(), res_.rend(), [&](const auto& entry) {
      if (!sublayers_in(piece).contains(entry.first)) return;
      sum(MixingMetrics::kBackwardGain, entry.first) = gains(product, n_, 1);
      product = batched_matmul(entry.second, product, n_);
    });
    after = batched_matmul(of_pieces[piece], after, n_);
  }

  std::vector<double> means = comm::sum_reals(world, sums_);
  for (double& mean : means) mean /= static_cast<double>(batch_tokens);
  auto next = means.begin();
  const auto take = [&](int64_t count) {
    next += count;
    return std::vector<double>(next - count, next);
  };
  MixingMetrics mixing;
  for (std::vector<double>& measure : mixing.means) measure = take(sublayers_);
  for (const int64_t sublayer : shown_)
    mixing.matrices.push_back({sublayer, take(n_ * n_), take(n_ * n_)});
  return mixing;
}

}  // namespace braid::telemetry
