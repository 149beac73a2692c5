#pragma once

#include <array>
#include <map>

#include "braid/config/config.h"
#include "braid/executor/tap_buffers.h"
#include "braid/parallel/communicators.h"

namespace braid::telemetry {

/// How the residual streams mix. H is the matrix that takes a token's streams to the next ones.
struct MixingMetrics {
  enum Measure : uint8_t {
    kRowSum,  ///< H's largest absolute row sum: the gain of the forward pass.
    kColumnSum,
    kProductRowSum,  ///< kRowSum of the product of H and all earlier sublayers' matrices.
    kProductColumnSum,
    kIdentityDistance,  ///< The Frobenius norm of H - I.
    kStreamSimilarity,  ///< The mean cosine between two of the streams that the sublayer reads.
    kBackwardGain,      ///< kColumnSum of the product of all later sublayers' matrices.
    kMeasures
  };
  static constexpr std::array<const char*, kMeasures> kNames{
      "row_sum",           "column_sum",        "product_row_sum", "product_column_sum",
      "identity_distance", "stream_similarity", "backward_gain"};

  /// The means over tokens, by measure and sublayer. They are empty for a plain residual.
  std::array<std::vector<double>, kMeasures> means;

  /// Means over tokens too, row by row.
  struct Matrices {
    int64_t sublayer = 0;
    std::vector<double> matrix, product;  ///< H, and its product with all earlier ones.
  };
  /// Of a few sublayers, from the first to the last.
  std::vector<Matrices> matrices;
};

/// Measures the mixing in one rank's forward passes over one batch.
class MixingProbe {
 public:
  MixingProbe(const model::ModelConfig& model, const executor::Program& program,
              std::vector<int> first_sublayers);

  executor::Taps taps() const;
  void add_readings(const executor::Readings& readings);

  /// Combines all ranks' readings, collectively. `stages` is the rank's pipeline group, or null.
  MixingMetrics finish(int64_t batch_tokens, comm::Communicator& world, comm::Communicator* stages);

 private:
  double& sum(MixingMetrics::Measure measure, int64_t sublayer) {
    return sums_[measure * sublayers_ + sublayer];
  }
  Range sublayers_in(int piece) const;
  void add_matrices(int64_t sublayer, const std::vector<double>& res,
                    const std::vector<double>& product);
  std::vector<double> product_of(int piece, size_t tokens, comm::Communicator& stages) const;

  int64_t n_;
  std::vector<int> first_sublayers_;  // Of each piece of the pipeline.
  int64_t sublayers_;
  std::map<graph::ValueId, int64_t> res_ids_, stream_ids_;  // Each value's sublayer.
  std::map<int64_t, std::vector<double>> res_;              // Each sublayer's [tokens, N, N].
  std::vector<int64_t> shown_;  // The sublayers whose matrices are kept.
  std::vector<double> sums_;    // Of each measure, and then of each of those matrices.
};

}  // namespace braid::telemetry
