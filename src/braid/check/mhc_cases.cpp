#include <fmt/format.h>

#include <cmath>

#include "braid/base/random.h"
#include "braid/check/trial.h"

namespace braid::check {
namespace {

/// The stages of a boundary, as flags.
enum MhcStages : uint8_t {
  kSpread = 1,  ///< A post step without x.
  kMix = 2,
  kGivenPre = 4,
  kMappings = 8,
  kCollapse = 16,
  kNorm = 32,

  /// The two forms of a whole boundary.
  kWhole = kMix | kMappings | kCollapse | kNorm,
  kShifted = kWhole | kGivenPre,
};

struct MhcCall {
  unsigned stages = 0;
  DType dtype = DType::BF16;
  int64_t tokens = 0;
  int64_t channels = 0;
  kernels::MhcOptions options{};
  int64_t maps = 0;  ///< 0 stands for N * (N + 2).
};

/// The operands of a boundary in both directions.
struct MhcOperands {
  MhcOperands(Trial& trial, const MhcCall& call);

  kernels::MhcInputs in, d_in;
  kernels::MhcOutputs out, d_out;
};

MhcOperands::MhcOperands(Trial& trial, const MhcCall& call) {
  using kernels::View;
  const int64_t n = call.options.streams;
  const int64_t d = call.channels;
  const int64_t maps = call.maps > 0 ? call.maps : n * (n + 2);
  const auto has = [&](unsigned stages) { return (call.stages & stages) != 0; };
  const auto activations = [&](int64_t width) {
    return trial.normal(call.dtype, call.tokens, width);
  };
  const auto coefficients = [&](int64_t width) {
    return trial.normal(DType::F32, call.tokens, width, 0.5, 0.25);
  };
  const auto like = [&](const View& view) {
    return view ? trial.blank(view.dtype, view.rows, view.columns) : view;
  };

  if (!has(kSpread)) in.x = activations(n * d);
  if (has(kSpread | kMix)) {
    in.out = activations(d);
    d_out.y = activations(n * d);
  }
  if (has(kMix)) {
    in.post = coefficients(n);
    in.res = coefficients(n * n);
  }
  if (has(kGivenPre)) in.pre = coefficients(n);
  if (has(kMappings)) {
    // Some CPUs round phi for bf16 streams and some do not, so here it is rounded already.
    in.phi = trial.given(DType::F32, maps, n * d, [&](int64_t i) {
      const auto weight = static_cast<float>(normal(maps, i) / std::sqrt(n * d));
      return call.dtype == DType::BF16 ? to_float(to_bf16(weight)) : weight;
    });
    in.alpha = trial.normal(DType::F32, maps == n ? 1 : 3, 1, 0.2, 1);
    in.bias = trial.normal(DType::F32, 1, maps, 0.5);
    if (in.pre || !has(kCollapse)) d_out.pre = coefficients(n);
    if (maps > n) d_out.post = coefficients(n);
    if (maps > n) d_out.res = coefficients(maps - 2 * n);
    out.saved = like({{}, DType::F32, call.tokens, maps + 1});
  }
  if (has(kCollapse)) d_out.block_in = activations(d);
  if (has(kNorm)) in.norm_weight = trial.normal(DType::F32, 1, d, 0.3, 1);

  out = {like(d_out.y),   like(d_out.pre),      like(d_out.post),
         like(d_out.res), like(d_out.block_in), out.saved};
  d_in = {like(in.x),   like(in.out),   like(in.post), like(in.res),        like(in.pre),
          like(in.phi), like(in.alpha), like(in.bias), like(in.norm_weight)};
}

using MhcChange = std::function<void(Trial&, MhcOperands&)>;

void expect_mhc_results(Trial& trial, const MhcOperands& operands, DType dtype) {
  // In bf16, coefficients feel only the rare elements of y that round the other way. Gradients feel
  // the rounding of both operands of the projection's backward matmuls.
  const double mapped = dtype == DType::BF16 ? 2e-3 : 3e-5;
  const double derived = dtype == DType::BF16 ? 1.6e-2 : 6e-5;
  const auto& [y, pre, post, res, block_in, saved] = operands.out;
  trial.expect("y", y);
  trial.expect("pre", pre, mapped);
  trial.expect("post", post, mapped);
  trial.expect("res", res, mapped);
  trial.expect("saved", saved, mapped);
  trial.expect("block_in", block_in, derived);
  const kernels::MhcInputs& d = operands.d_in;
  trial.expect("the gradient of x", d.x, derived);
  trial.expect("the gradient of out", d.out, derived);
  trial.expect("the gradient of post", d.post, derived);
  trial.expect("the gradient of res", d.res, derived);
  trial.expect("the gradient of pre", d.pre, mapped);
  trial.expect("the gradient of phi", d.phi, derived);
  trial.expect("the gradient of alpha", d.alpha, derived);
  trial.expect("the gradient of the bias", d.bias, mapped);
  trial.expect("the gradient of the norm weight", d.norm_weight, mapped);
}

KernelCase mhc_case(std::string_view form, const MhcCall& call, const MhcChange& change = {}) {
  return {"mhc",
          fmt::format("{}, {}, {} tokens of {} x {}", name_of(call.dtype), form, call.tokens,
                      call.options.streams, call.channels),
          [=](Trial& trial) {
            MhcOperands operands(trial, call);
            if (change) change(trial, operands);
            const auto& [in, d_in, out, d_out] = operands;
            const int64_t forward_bytes =
                trial.workspaces.mhc_forward_workspace(call.options, in, trial.threads);
            const int64_t backward_bytes =
                trial.workspaces.mhc_backward_workspace(call.options, in, trial.threads);
            trial.kernels.mhc_forward(call.options, in, out, trial.workspace(forward_bytes));
            trial.kernels.mhc_backward(call.options, in, out.saved, d_out, d_in,
                                       trial.workspace(backward_bytes));
            expect_mhc_results(trial, operands, call.dtype);
          }};
}

void write_over_gradients(Trial& /*trial*/, MhcOperands& operands) {
  operands.d_in.x = operands.d_out.y;
  operands.d_in.out = operands.d_out.block_in;
}

/// Rows of a good length then begin at addresses that are no multiple of 16.
void misalign_mhc_inputs(Trial& trial, MhcOperands& operands) {
  for (kernels::View* view : {&operands.in.x, &operands.in.phi, &operands.in.norm_weight}) {
    const auto value = [](int64_t i) { return to_float(to_bf16(normal(0, i) / 8)); };
    *view = trial.given(view->dtype, view->rows, view->columns, value, /*shift=*/1);
  }
}

/// The NaN must reach all the results of its own token, even through the clamps, and no other
/// token's.
void plant_nan_in_streams(Trial& trial, MhcOperands& operands) {
  kernels::View& x = operands.in.x;
  x = trial.given(x.dtype, x.rows, x.columns,
                  [&](int64_t i) { return i == x.columns + 5 ? NAN : normal(0, i); });
}

void add_mhc_forms(KernelCases& cases, DType dtype, int64_t channels) {
  const auto add = [&](std::string_view form, unsigned stages, const MhcChange& change = {}) {
    cases.push_back(mhc_case(form, {stages, dtype, 19, channels}, change));
  };
  add("spread", kSpread);
  add("post", kMix);
  add("pre", kMappings | kCollapse);
  add("mappings", kMappings);
  add("collapse", kGivenPre | kCollapse);
  add("collapse and norm", kGivenPre | kCollapse | kNorm);
  add("spread and mappings", kSpread | kMappings);
  add("spread, pre and norm", kSpread | kMappings | kCollapse | kNorm);
  add("shifted without phi", kShifted & ~kMappings);
  add("shifted without the norm", kShifted & ~kNorm);
  add("whole, in place", kWhole, write_over_gradients);
  add("shifted, with a gradient of y alone", kShifted,
      [](Trial&, MhcOperands& operands) { operands.d_out = {.y = operands.d_out.y}; });
  add("whole, without a gradient of y", kWhole,
      [](Trial&, MhcOperands& operands) { operands.d_out.y = {}; });
  cases.push_back(mhc_case("the head", {kWhole, dtype, 19, channels, {}, 4}));
}

void add_mhc_rules(KernelCases& cases, DType dtype) {
  const auto add = [&](std::string_view rule, const kernels::MhcOptions& options, int maps = 0) {
    cases.push_back(mhc_case(rule, {kWhole, dtype, 9, 40, options, maps}));
  };
  add("clamped", {.streams = 3, .clamp_min = -1, .clamp_max = 0.5});
  add("unconstrained and clamped", {.clamp_min = -1, .clamp_max = 0.5, .constrained = false});
  add("2 logits", {.streams = 2, .constrained = false}, 6);
  add("24 logits", {.streams = 4, .constrained = false}, 32);
  add("120 logits", {.streams = 5, .constrained = false}, 130);
  add("one iteration, large epsilons", {.sinkhorn_iters = 1, .eps = 0.05F, .norm_eps = 0.5F});
  add("70 iterations, no epsilon", {.streams = 5, .sinkhorn_iters = 70, .eps = 0});
  cases.push_back(
      mhc_case("a NaN", {kWhole, dtype, 9, 40, {.clamp_min = -1}}, plant_nan_in_streams));
}

}  // namespace

KernelCases mhc_cases() {
  KernelCases cases;
  for (const DType dtype : {DType::BF16, DType::F32}) {
    for (int n = kernels::kMinStreams; n <= kernels::kMaxStreams; ++n) {
      cases.push_back(mhc_case("whole", {kWhole, dtype, 37, 168, {.streams = n}}));
      cases.push_back(
          mhc_case("shifted", {kShifted, dtype, 21, 72, {.streams = n}}, write_over_gradients));
    }
    add_mhc_forms(cases, dtype, 72);
    add_mhc_rules(cases, dtype);
    cases.push_back(mhc_case("whole", {kWhole, dtype, 21, 157, {.streams = 3}}));
    cases.push_back(mhc_case("shifted", {kShifted, dtype, 21, 37, {.streams = 8}}));
    cases.push_back(mhc_case("spread", {kSpread, dtype, 5, 3}));
    cases.push_back(mhc_case("misaligned", {kWhole, dtype, 9, 64}, misalign_mhc_inputs));
    cases.push_back(mhc_case("whole", {kWhole, dtype, 0, 64}));
    // Several runs of tokens, then rows that no block holds.
    cases.push_back(mhc_case("whole", {kWhole, dtype, 300, 72}));
    const int64_t wide = 16384 / size_of(dtype) + 136;
    cases.push_back(mhc_case("whole", {kWhole, dtype, 5, wide, {.streams = 2}}));
    cases.push_back(mhc_case("whole", {kWhole, dtype, 2, wide / 2 + 1, {.streams = 2}}));
    cases.push_back(mhc_case("shifted without phi", {kShifted & ~kMappings, dtype, 2, wide, {2}}));
  }
  // All the forward pass's tilings, and then each width of the backward pass's dot products.
  add_candidates(cases, mhc_case("whole", {kWhole, DType::BF16, 19, 1048, {.streams = 2}}), 12);
  add_candidates(cases, mhc_case("shifted", {kShifted, DType::F32, 3, 4200, {.streams = 2}}), 4);
  cases.push_back(mhc_case("1000 iterations",
                           {kMappings, DType::F32, 3, 8, {.streams = 3, .sinkhorn_iters = 1000}}));
  return cases;
}

}  // namespace braid::check
