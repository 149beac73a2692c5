#include "braid/model/dhc.h"

#include "braid/model/coefficients.h"
#include "braid/ops/linear.h"
#include "braid/ops/rms_norm.h"

namespace braid::model {
namespace {

using graph::Tensor;

class Dhc final : public Residual {
 public:
  Dhc(const ModelConfig& config, Parameters& parameters, Tensor embedded)
      : config_(config),
        parameters_(parameters),
        options_(mhc_options(config)),
        x_(ops::mhc_spread(embedded, options_)) {}

  Tensor read(const Sublayer& sublayer, Tensor norm_weight) override {
    std::vector<float> reading(config_.streams);
    reading[sublayer.scope.sublayer % config_.streams] = 1;
    maps_ = mappings(sublayer.hc_name, reading);
    fix_coefficients(config_.mhc, x_, reading, maps_);
    name_mixing(sublayer, x_, maps_);
    return collapse(maps_.pre, norm_weight);
  }
  void write(Tensor out) override { x_ = ops::mhc_post(x_, maps_.res, out, maps_.post, options_); }
  Tensor finish(Tensor norm_weight) override {
    return collapse(for_each_token(x_, equal_shares(config_.streams)), norm_weight);
  }

 private:
  Tensor collapse(Tensor pre, Tensor norm_weight) const {
    return ops::rms_norm(ops::mhc_collapse(x_, pre, options_), norm_weight, options_.norm_eps);
  }

  /// Each stream gives its own `pre`, its own `post`, and its row of `res`. They start as
  /// `reading`, ones and the identity, which is a plain residual.
  ops::MhcOutputs mappings(const std::string& name, const std::vector<float>& reading) {
    using namespace ops;  // NOLINT(google-build-using-namespace): the primitives' operators.
    const int64_t n = config_.streams;
    const Dim tokens = x_.dim(0), streams = x_.dim(1), hidden{config_.hidden};
    const auto initial_base = [=](int64_t i) {
      return i < n ? reading[i] : i < 2 * n || (i - 2 * n) % (n + 1) == 0 ? 1.0F : 0.0F;
    };
    const Tensor norm_weight = parameters_.constant(name + ".norm", {hidden}, 1);
    const Tensor fn = parameters_.constant(name + ".fn", {{n + 2}, hidden}, 0);
    const Tensor scale = parameters_.constant(name + ".scale", {{2}}, config_.mhc.init_scale);
    const Tensor base = parameters_.add(name + ".base", {{n * (n + 2)}}, initial_base);
    parameters_.mark_mixing(4);

    const Tensor z = linear(rms_norm(x_, norm_weight, options_.norm_eps), fn);
    const Tensor tanh = 2 * sigmoid(2 * cast(z, DType::F32)) - 1;
    const Tensor scales = broadcast(scale, 0, tokens), bases = broadcast(base, 0, tokens);
    const auto coefficients = [&](Coefficients kind, Range columns, int64_t which_scale) {
      const Dim flat{n * columns.size()};
      const Tensor own_scale = reshape(slice(scales, 1, {which_scale, which_scale + 1}), {tokens});
      const Tensor dynamic =
          reshape(slice(tanh, 2, columns), {tokens, flat}) * broadcast(own_scale, 1, flat);
      return (kind == Coefficients::Dynamic ? dynamic : 0 * dynamic) +
             slice(bases, 1, {n * columns.begin, n * columns.end});
    };
    return {
        .pre = coefficients(config_.mhc.pre, {0, 1}, 0),
        .post = coefficients(config_.mhc.post, {1, 2}, 1),
        .res = reshape(coefficients(config_.mhc.res, {2, n + 2}, 0), {tokens, streams, streams})};
  }

  const ModelConfig& config_;
  Parameters& parameters_;
  ops::MhcOptions options_;
  Tensor x_;
  ops::MhcOutputs maps_;
};

}  // namespace

std::unique_ptr<Residual> start_dhc(const ModelConfig& config, Parameters& parameters,
                                    Tensor embedded) {
  return std::make_unique<Dhc>(config, parameters, embedded);
}

}  // namespace braid::model
