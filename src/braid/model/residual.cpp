#include "braid/model/residual.h"

#include <cmath>

#include "braid/model/coefficients.h"
#include "braid/model/dhc.h"
#include "braid/model/permutations.h"
#include "braid/ops/rms_norm.h"
#include "braid/ops/sums.h"

namespace braid::model {
namespace {

using graph::Tensor;

class Plain final : public Residual {
 public:
  Plain(const ModelConfig& config, Tensor embedded)
      : eps_(static_cast<float>(config.norm_eps)), x_(embedded) {}

  Tensor read(const Sublayer& /*sublayer*/, Tensor norm_weight) override {
    return finish(norm_weight);
  }
  void write(Tensor out) override { x_ = ops::add(x_, out); }
  Tensor finish(Tensor norm_weight) override { return ops::rms_norm(x_, norm_weight, eps_); }

 private:
  float eps_;
  Tensor x_;
};

/// Declares and initialises the mixing weights of the forms that use mHC's projection.
class MixingBuilder {
 public:
  MixingBuilder(const ModelConfig& config, Parameters& parameters)
      : options(mhc_options(config)), config_(config), parameters_(parameters) {}

  /// Sublayer k starts by reading mostly stream k mod N, writing to all, and mixing them little.
  ops::MhcWeights weights(const Sublayer& sublayer) const {
    constexpr double kWidenedShare = 0.94;
    const int64_t n = config_.streams;
    const auto bias = static_cast<float>(config_.mhc.init_bias);
    const float own = config_.is_widened ? bias_for(kWidenedShare) : bias;
    const float other =
        config_.is_widened ? bias_for((1 - kWidenedShare) / static_cast<double>(n - 1)) : -bias;
    const auto base = [=, read = sublayer.scope.sublayer % n, form = config_.residual](int64_t i) {
      if (i < n) return i == read ? own : other;
      if (i < 2 * n) return 0.0F;
      if (form == ResidualForm::MhcLite) return permutation_bias(i - 2 * n);
      const bool diagonal = (i - 2 * n) % (n + 1) == 0;
      if (form == ResidualForm::Hc) return diagonal ? 1.0F : 0.0F;
      return diagonal ? bias : -bias;
    };
    const Dim maps{2 * n + (is_lite() ? permutation_count(n) : n * n)};
    ops::MhcWeights three =
        marked({projection(sublayer.hc_name + ".fn", maps),
                parameters_.constant(sublayer.hc_name + ".scale", {{3}}, config_.mhc.init_scale),
                parameters_.add(sublayer.hc_name + ".base", {maps}, base)});
    std::vector<float> are_dynamic;
    for (const Coefficients kind : {config_.mhc.pre, config_.mhc.post, config_.mhc.res})
      are_dynamic.push_back(kind == Coefficients::Dynamic ? 1 : 0);
    if (std::ranges::count(are_dynamic, 0) > 0)
      three.alpha =
          ops::operator*(three.alpha, ops::constant(three.alpha.graph(), {{3}}, are_dynamic));
    return three;
  }

  /// Makes the kernel's outputs the sublayer's coefficients.
  void complete(const Sublayer& sublayer, Tensor streams, ops::MhcOutputs& maps) const {
    if (is_lite()) maps.res = mix_permutations(maps.res, config_.streams);
    fix_coefficients(config_.mhc, streams, equal_shares(config_.streams), maps);
    name_mixing(sublayer, streams, maps);
  }

  bool fixes_reading() const { return config_.mhc.pre == Coefficients::Fixed; }

  ops::MhcWeights head_weights() const {
    const int64_t n = config_.streams;
    return marked(
        {projection("hc_head.hc_fn", {n}),
         parameters_.constant("hc_head.hc_scale", {{1}}, config_.mhc.init_scale),
         parameters_.constant("hc_head.hc_base", {{n}},
                              config_.is_widened ? bias_for(1 / static_cast<double>(n)) : 0)});
  }

  const ops::MhcOptions options;

 private:
  ops::MhcWeights marked(const ops::MhcWeights& three) const {
    parameters_.mark_mixing(3);
    return three;
  }

  bool is_lite() const { return config_.residual == ResidualForm::MhcLite; }

  // A widened model's streams stay equal: a zero projection makes every coefficient independent of
  // the token, and the coefficients that read the streams add up to 1.
  Tensor projection(const std::string& weight, Dim maps) const {
    return parameters_.normal(weight, {maps, {config_.streams * config_.hidden}},
                              config_.is_widened ? 0 : Parameters::kDeviation);
  }

  /// The bias that gives a stream this `weight` in a sublayer's input.
  float bias_for(double weight) const {
    const double sigmoid = std::max(weight - config_.mhc.eps, 1e-9);
    return static_cast<float>(std::log(sigmoid / (1 - sigmoid)));
  }
  const ModelConfig& config_;
  Parameters& parameters_;
};

/// The forms `mhc`, `mhc-lite` and `hc`, which differ in their rule for the residual matrix.
class Mhc final : public Residual {
 public:
  Mhc(const MixingBuilder& mixing, Tensor embedded)
      : mixing_(mixing), x_(ops::mhc_spread(embedded, mixing.options)) {}

  Tensor read(const Sublayer& sublayer, Tensor norm_weight) override {
    const auto map = mixing_.fixes_reading() ? ops::mhc_mappings : ops::mhc_pre;
    maps_ = map(x_, mixing_.weights(sublayer), mixing_.options);
    mixing_.complete(sublayer, x_, maps_);
    if (!maps_.block_in) maps_.block_in = ops::mhc_collapse(x_, maps_.pre, mixing_.options);
    return ops::rms_norm(maps_.block_in, norm_weight, mixing_.options.norm_eps);
  }
  void write(Tensor out) override {
    x_ = ops::mhc_post(x_, maps_.res, out, maps_.post, mixing_.options);
  }
  Tensor finish(Tensor norm_weight) override {
    const Tensor x = ops::mhc_pre(x_, mixing_.head_weights(), mixing_.options).block_in;
    return ops::rms_norm(x, norm_weight, mixing_.options.norm_eps);
  }

 private:
  MixingBuilder mixing_;
  Tensor x_;
  ops::MhcOutputs maps_;
};

/// The form `mhc-shifted`: each sublayer reads with the previous boundary's `pre`. The first
/// sublayer reads stream 0, which is the embedding itself.
class MhcShifted final : public Residual {
 public:
  MhcShifted(const MixingBuilder& mixing, Tensor embedded)
      : mixing_(mixing), x_(ops::mhc_spread(embedded, mixing.options)), out_(embedded) {}

  Tensor read(const Sublayer& sublayer, Tensor norm_weight) override {
    const ops::MhcWeights weights = mixing_.weights(sublayer);
    if (sublayer.scope.sublayer == 0) maps_ = ops::mhc_mappings(x_, weights, mixing_.options);
    const Tensor x = sublayer.scope.sublayer == 0
                         ? ops::rms_norm(out_, norm_weight, mixing_.options.norm_eps)
                         : cross(weights, norm_weight);
    mixing_.complete(sublayer, x_, maps_);
    return x;
  }
  void write(Tensor out) override { out_ = out; }
  Tensor finish(Tensor norm_weight) override { return cross({}, norm_weight); }

 private:
  Tensor cross(const ops::MhcWeights& weights, Tensor norm_weight) {
    maps_ = ops::mhc_shifted(x_, out_, maps_, weights, norm_weight, mixing_.options);
    x_ = maps_.y;
    return maps_.block_in;
  }

  MixingBuilder mixing_;
  Tensor x_;
  Tensor out_;
  ops::MhcOutputs maps_;
};

}  // namespace

std::unique_ptr<Residual> start_residual(const ModelConfig& config, Parameters& parameters,
                                         Tensor embedded) {
  if (config.residual == ResidualForm::Plain) return std::make_unique<Plain>(config, embedded);
  if (config.residual == ResidualForm::Dhc) return start_dhc(config, parameters, embedded);
  const MixingBuilder mixing(config, parameters);
  if (config.residual == ResidualForm::MhcShifted) {
    return std::make_unique<MhcShifted>(mixing, embedded);
  }
  return std::make_unique<Mhc>(mixing, embedded);
}

}  // namespace braid::model
