// Cases for fills, copies, sums and the optimizers.

#include <fmt/format.h>

#include <cmath>
#include <numeric>

#include "braid/base/random.h"
#include "braid/check/trial.h"

namespace braid::check {
namespace {

using kernels::kExactTotalSize;
using kernels::Term;
using kernels::View;
using kernels::Write;

struct ElementRun {
  int64_t size, shift;

  View normal(Trial& trial, DType dtype = DType::F32, double deviation = 1, double mean = 0) const {
    return trial.normal(dtype, size, 1, deviation, mean, shift);
  }
  std::string describe() const { return fmt::format("{} elements{}", size, describe_shift(shift)); }
};

/// The longest run has whole blocks of vectors in every kernel, then a ragged one, then a tail.
constexpr ElementRun kElementRuns[] = {{0, 0}, {3, 0}, {20'003, 0}, {4'500, 1}};

void add_fill_cases(KernelCases& cases, ElementRun run) {
  for (const DType dtype : {DType::F32, DType::BF16}) {
    cases.push_back({"fill", fmt::format("{}, {}", name_of(dtype), run.describe()), [=](Trial& t) {
                       const View whole = t.normal(dtype, run.size + 9, 1);
                       t.kernels.fill(whole.slice({run.shift, run.shift + run.size}), -1.7F);
                       t.expect("all", whole, 0);
                     }});
  }
  cases.push_back({"fill", "bytes, " + run.describe(), [=](Trial& t) {
                     const View whole = t.blank(DType::I32, run.size / 4 + 4, 1);
                     t.kernels.fill({whole.address + 1 + run.shift, DType::U8, run.size, 1}, 0);
                     t.expect("all", whole, 0);
                   }});
  cases.push_back({"fill_values", run.describe(), [=](Trial& t) {
                     std::vector<float> values(run.size);
                     std::iota(values.begin(), values.end(), -7.25F);
                     const View to = run.normal(t);
                     t.kernels.fill_values(to, values);
                     t.expect("to", to, 0);
                   }});
}

void add_copy_cases(KernelCases& cases, ElementRun run) {
  for (const DType source : {DType::F32, DType::BF16}) {
    for (const DType target : {DType::F32, DType::BF16}) {
      cases.push_back(
          {"copy", fmt::format("{} to {}, {}", name_of(source), name_of(target), run.describe()),
           [=](Trial& t) {
             const View from = run.normal(t, source);
             for (const Write write : {Write::Overwrite, Write::Accumulate}) {
               const View to = run.normal(t, target), own = run.normal(t, target);
               t.kernels.copy(from, to, write);
               t.kernels.copy(own, own, write);
               t.expect(write == Write::Overwrite ? "copy" : "sum", to, 0);
               t.expect("in place", own, 0);
             }
           }});
    }
  }
}

/// Numbers of both signs, from 2^-50 to 2^18.
View many_magnitudes(Trial& t, ElementRun run) {
  const auto value = [](int64_t i) {
    return std::ldexp(normal(1, i), static_cast<int>(hash(2, i) % 66) - 50);
  };
  return t.given(DType::F32, run.size, 1, value, run.shift);
}

View zero_integers(Trial& t, int64_t count, int64_t shift = 0) {
  return t.given(
      DType::I64, count, 1, [](int64_t) { return 0; }, shift);
}

void expect_exact_total(Trial& t, const char* name, const View& total) {
  const View value = t.blank(DType::F64, 1, 1);
  t.kernels.read_exact_total(total, value);
  t.expect(name, value, 0);
  t.expect("faults", total.slice({kExactTotalSize - 1, kExactTotalSize}), 0);
}

void check_exact_sum(Trial& t, ElementRun run, float limit) {
  const auto zeros = [&] { return zero_integers(t, run.size, run.shift); };
  const View first = zeros(), second = zeros(), witness = zero_integers(t, kExactTotalSize);
  t.kernels.add_exactly(many_magnitudes(t, run), limit, first, witness);
  t.kernels.add_exactly(run.normal(t), limit, second, witness);
  t.kernels.add_exactly(run.normal(t), limit, second, witness);
  t.kernels.add_exactly(first, limit, second, witness);
  const View values = run.normal(t);
  t.kernels.read_exact_sum(second, values);
  t.expect("first", first, 0);
  t.expect("second", second, 0);
  t.expect("values", values, 0);
  expect_exact_total(t, "witness", witness);
}

/// Large terms that cancel leave the smallest bits in view.
void check_exact_total(Trial& t, ElementRun run, Term term) {
  const View total = zero_integers(t, kExactTotalSize), x = many_magnitudes(t, run);
  t.kernels.add_to_exact_total(x, term, total);
  expect_exact_total(t, "total", total);
  const View rest = zero_integers(t, kExactTotalSize);
  t.kernels.add_to_exact_total(run.normal(t, DType::F32, 1e-9, -1e-9), term, rest);
  for (const double mean : {3e11, -3e11})
    t.kernels.add_to_exact_total(run.normal(t, DType::F32, 0, mean), Term::Value, rest);
  expect_exact_total(t, "rest", rest);
  for (const double mean : {-1e11, 1e11}) {
    t.kernels.add_to_exact_total(run.normal(t, DType::F32, 0, mean), Term::Value, total);
    expect_exact_total(t, "with large terms", total);
  }
}

void check_spoilt_total(Trial& t) {
  const View x = t.given(DType::F32, 9, 1, [](int64_t i) {
    return std::array<double, 3>{1, NAN, -INFINITY}.at(i % 3);
  });
  const View total = zero_integers(t, kExactTotalSize), sum = zero_integers(t, x.rows);
  t.kernels.add_to_exact_total(x, Term::Square, total);
  t.kernels.add_exactly(x, 2, sum, total);
  t.expect("sum", sum, 0);
  expect_exact_total(t, "total", total);
}

void add_sum_cases(KernelCases& cases, ElementRun run) {
  for (const Term term : {Term::Value, Term::Square}) {
    const std::string variant = (term == Term::Value ? "values, " : "squares, ") + run.describe();
    cases.push_back({"add_to_total", variant, [=](Trial& t) {
                       const View x = run.normal(t, DType::F32, 1, 2);
                       const View total = t.normal(DType::F64, 1, 1, 0, 100);
                       t.kernels.add_to_total(x, term, total,
                                              t.workspace(t.workspaces.add_to_total_workspace(x)));
                       t.expect("total", total, 5e-7);
                     }});
    cases.push_back(
        {"exact sums", "total of " + variant, [=](Trial& t) { check_exact_total(t, run, term); }});
  }
  for (const float limit : {0x1p18F, 3.0F}) {
    cases.push_back({"exact sums", fmt::format("terms below {}, {}", limit, run.describe()),
                     [=](Trial& t) { check_exact_sum(t, run, limit); }});
  }
}

void check_adamw(Trial& t, ElementRun run, double clip, bool has_bf16) {
  const kernels::AdamWState state{run.normal(t), run.normal(t, DType::F32, 0.1),
                                  run.normal(t, DType::F32, 0.01, 0.1),
                                  has_bf16 ? run.normal(t, DType::BF16) : View{}};
  const View squared_norm = t.normal(DType::F64, 1, 1, 0, 9);
  for (const int64_t step : {1, 2})
    t.kernels.adamw({0.9, 0.95, 0.05, 0.1, clip}, step, 0.3, run.normal(t), squared_norm, state);
  t.expect("weights", state.weights, 2e-6);
  t.expect("m", state.m, 2e-6);
  t.expect("v", state.v, 2e-6);
  t.expect("bf16 weights", state.bf16_weights);
}

void check_muon(Trial& t, ElementRun run, DType dtype) {
  const View squared_norm = t.normal(DType::F64, 1, 1, 0, 9), momentum = run.normal(t);
  const View direction = run.normal(t, dtype), unit = run.normal(t, dtype);
  const View narrow = run.normal(t, dtype), wide = run.normal(t);
  for (const double clip : {0.0, 1.0})
    t.kernels.nesterov_momentum(clip, 0.9F, run.normal(t), squared_norm, momentum, direction);
  t.kernels.normalize(run.normal(t), squared_norm, 1e-7, unit);
  t.kernels.scale_add(0.3F, run.normal(t), -2, narrow);
  t.kernels.scale_add(-0.3F, run.normal(t, dtype), 0.9F, wide);
  t.expect("momentum", momentum, 2e-6);
  t.expect("direction", direction);
  t.expect("normalized", unit);
  t.expect("sum", narrow);
  t.expect("sum in f32", wide, 2e-6);
}

}  // namespace

KernelCase muon_case(DType dtype) {
  return {"muon", std::string(name_of(dtype)), [=](Trial& t) { check_muon(t, {2'003, 0}, dtype); }};
}

KernelCases update_cases() {
  KernelCases cases;
  for (const ElementRun run : kElementRuns) {
    add_fill_cases(cases, run);
    add_copy_cases(cases, run);
    add_sum_cases(cases, run);
    for (const DType dtype : {DType::F32, DType::BF16}) {
      cases.push_back({"muon", fmt::format("{}, {}", name_of(dtype), run.describe()),
                       [=](Trial& t) { check_muon(t, run, dtype); }});
    }
    for (const double clip : {0.0, 1.0, 5.0}) {
      cases.push_back({"adamw", fmt::format("clipped at {}, {}", clip, run.describe()),
                       [=](Trial& t) { check_adamw(t, run, clip, clip > 0); }});
    }
  }
  cases.push_back({"exact sums", "terms that are not finite", check_spoilt_total});
  return cases;
}

}  // namespace braid::check
