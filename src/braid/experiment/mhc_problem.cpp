#include "braid/experiment/mhc_problem.h"

#include <array>
#include <cmath>
#include <numeric>

#include "braid/base/error.h"
#include "braid/base/random.h"
#include "braid/kernels/threads.h"

namespace braid::experiment {
namespace {

using kernels::View;

/// Inputs from this one on are weights; those before have a row for each token.
constexpr size_t kFirstWeight = 5;
constexpr std::array kInputNames{"x", "out", "post", "res", "pre", "phi", "alpha", "bias", "gain"};
constexpr std::array kOutputNames{"y", "pre", "post", "res", "block_in"};

template <class Operand>
std::array<Operand*, kInputNames.size()> fields(kernels::MhcInputsOf<Operand>& in) {
  return {&in.x, &in.out, &in.post, &in.res, &in.pre, &in.phi, &in.alpha, &in.bias, &in.gain};
}

template <class Operand>
std::array<Operand*, kOutputNames.size()> fields(kernels::MhcOutputsOf<Operand>& out) {
  return {&out.y, &out.pre, &out.post, &out.res, &out.block_in};
}

template <class Operands>
int64_t bytes_of(Operands operands) {
  int64_t bytes = 0;
  for (const View* view : fields(operands)) bytes += view->bytes();
  return bytes;
}

double dot(const Numbers& a, const Numbers& b) {
  return std::inner_product(a.begin(), a.end(), b.begin(), 0.0);
}

View row_of(const View& view, int64_t token) {
  return view ? view.slice({token, token + 1}) : view;
}

}  // namespace

MhcProblem::MhcProblem(MhcOperator op, const MhcShape& shape)
    : shape_(shape), options_{.streams = shape.streams} {
  const int64_t n = shape.streams;
  const int64_t d = shape.hidden;
  const int64_t maps = n * (n + 2);
  const auto tokens = [&](DType dtype, int64_t width) {
    return tensors_.normal(dtype, shape.tokens, width, 0.5, true);
  };
  const auto weights = [&](int64_t rows, int64_t width) {
    return tensors_.normal(DType::F32, rows, width, 1 / std::sqrt(width), false);
  };
  in_.x = tokens(shape.dtype, n * d);
  if (op != MhcOperator::Pre) {
    in_.out = tokens(shape.dtype, d);
    in_.post = tokens(DType::F32, n);
    in_.res = tokens(DType::F32, n * n);
    d_out_.y = tokens(shape.dtype, n * d);
  }
  if (op != MhcOperator::Post) {
    in_.phi = weights(maps, n * d);
    in_.alpha = weights(3, 1);
    in_.bias = weights(maps, 1);
    d_out_.post = tokens(DType::F32, n);
    d_out_.res = tokens(DType::F32, n * n);
    d_out_.block_in = tokens(shape.dtype, d);
    out_.saved = tensors_.blank(DType::F32, shape.tokens, maps + 1);
  }
  if (in_.out && in_.phi) in_.gain = weights(d, 1);
  if (op == MhcOperator::Shifted) {
    in_.pre = tokens(DType::F32, n);
    d_out_.pre = tokens(DType::F32, n);
  }
  const auto make_like = [&](auto& results, auto& given) {
    for (size_t i = 0; i < fields(given).size(); ++i) {
      const View& like = *fields(given)[i];
      if (like) *fields(results)[i] = tensors_.blank(like.dtype, like.rows, like.columns);
    }
  };
  make_like(out_, d_out_);
  make_like(d_in_, in_);
  const int threads = kernels::thread_count();
  workspace_ = tensors_.workspace(std::max(mhc_forward_workspace(options_, in_, threads),
                                           mhc_backward_workspace(options_, in_, threads)));
}

void MhcProblem::forward() const { mhc_forward(options_, in_, out_, workspace_); }

void MhcProblem::backward() const {
  mhc_backward(options_, in_, out_.saved, d_out_, d_in_, workspace_);
}

Work MhcProblem::forward_work() const {
  const int64_t n = shape_.streams;
  const int64_t per_channel = (in_.out ? 2 * n * (n + 1) : 0) +
                              (in_.phi ? 2 * n * (in_.phi.rows + 2) : 0) + (in_.gain ? 4 : 0);
  return {bytes_of(in_) + bytes_of(out_),
          static_cast<double>(shape_.tokens * shape_.hidden * per_channel)};
}

Work MhcProblem::backward_work() const {
  const int64_t n = shape_.streams;
  const int64_t per_channel = (in_.out ? 4 * n * (n + 1) : 0) +
                              (in_.phi ? 2 * n * (2 * in_.phi.rows + 3) : 0) + (in_.gain ? 8 : 0);
  return {2 * bytes_of(in_) + bytes_of(d_out_),
          static_cast<double>(shape_.tokens * shape_.hidden * per_channel)};
}

void MhcProblem::check() {
  const double tolerance = shape_.dtype == DType::F32 ? 1e-4 : 3e-2;
  check_values(tolerance);
  check_gradients(tolerance);
}

kernels::MhcInputsOf<Numbers> MhcProblem::read_token(int64_t token) {
  kernels::MhcInputsOf<Numbers> in;
  for (size_t i = 0; i < kInputNames.size(); ++i) {
    const View& view = *fields(in_)[i];
    *fields(in)[i] = tensors_.read(i < kFirstWeight ? row_of(view, token) : view);
  }
  return in;
}

void MhcProblem::check_values(double tolerance) {
  for (int64_t token = 0; token < std::min(shape_.tokens, RandomTensors::kPeriod); ++token) {
    kernels::MhcOutputsOf<Numbers> expected = mhc_twin(options_, read_token(token));
    for (size_t i = 0; i < kOutputNames.size(); ++i) {
      const View& result = *fields(out_)[i];
      const Numbers actual = tensors_.read(row_of(result, token));
      bool right = token > 0 || tensors_.repeats(result);
      const Numbers& wanted = *fields(expected)[i];
      double scale = 1;  // As for the golden files, the largest magnitude in the token's row.
      for (const double value : wanted) scale = std::max(scale, std::abs(value));
      for (size_t j = 0; j < actual.size(); ++j) {
        right = right && std::abs(actual[j] - wanted.at(j)) <= tolerance * scale;
      }
      if (!right) throw Error("the kernel's {} is wrong", kOutputNames[i]);
    }
  }
}

// The twin has no backward pass. Instead, a gradient's product with a random direction must equal
// the slope along it of the twin's outputs, weighted by their gradients.
void MhcProblem::check_gradients(double tolerance) {
  constexpr double kStep = 1e-7;
  for (size_t i = 0; i < kInputNames.size(); ++i) {
    const View& gradient = *fields(d_in_)[i];
    if (!gradient) continue;
    const bool is_weight = i >= kFirstWeight;
    double slope = 0;
    double product = 0;
    double squares = 0;
    for (int64_t token = 0; token < std::min(shape_.tokens, RandomTensors::kPeriod); ++token) {
      const Numbers actual = tensors_.read(is_weight ? gradient : row_of(gradient, token));
      Numbers direction(actual.size());
      for (int64_t j = 0; j < std::ssize(direction); ++j)
        direction[j] = normal(is_weight ? 0 : token, j);
      const auto weighted_outputs = [&, start = read_token(token)](double step) {
        kernels::MhcInputsOf<Numbers> in = start;
        for (size_t j = 0; j < direction.size(); ++j) (*fields(in)[i])[j] += step * direction[j];
        kernels::MhcOutputsOf<Numbers> out = mhc_twin(options_, in);
        double sum = 0;
        for (size_t o = 0; o < kOutputNames.size(); ++o) {
          sum += dot(tensors_.read(row_of(*fields(d_out_)[o], token)), *fields(out)[o]);
        }
        return sum;
      };
      const int64_t copies =
          is_weight ? ceil_div(shape_.tokens - token, RandomTensors::kPeriod) : 1;
      const double own = static_cast<double>(copies) *
                         (weighted_outputs(kStep) - weighted_outputs(-kStep)) / (2 * kStep);
      slope += own;
      squares += own * own + (!is_weight || token == 0 ? dot(actual, actual) : 0);
      if (!is_weight || token == 0) product += dot(actual, direction);
    }
    if (std::abs(product - slope) <= tolerance * std::sqrt(squares + 1e-2) &&
        (is_weight || tensors_.repeats(gradient))) {
      continue;
    }
    throw Error("the kernel's gradient of {} is wrong: a slope of {} should be {}", kInputNames[i],
                product, slope);
  }
}

}  // namespace braid::experiment
