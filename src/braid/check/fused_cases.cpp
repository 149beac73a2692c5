// Cases for fused programs, which are written here step by step.

#include <fmt/format.h>

#include <cmath>

#include "braid/base/random.h"
#include "braid/check/trial.h"

namespace braid::check {
namespace {

using kernels::View;
using kernels::fused::Along;
using kernels::fused::Opcode;
using kernels::fused::Slot;
using kernels::fused::Step;

/// A program and its operands. Elementwise steps have the width of the step before.
class ProgramDraft {
 public:
  ProgramDraft(Trial& trial, int64_t rows, int64_t width, int64_t shift = 0)
      : trial_(trial), rows_(rows), width_(width), shift_(shift) {}

  View normal(DType dtype) { return trial_.normal(dtype, rows_, width_, 1, 0, shift_); }
  Slot constant(float value) {
    program_.constants.push_back(value);
    return {Slot::kConstant, program_.constants.size() - 1};
  }
  Slot new_register() { return {Slot::kRegister, program_.registers++}; }
  Slot input(const View& view) {
    in_.push_back(view);
    return {Slot::kInput, in_.size() - 1};
  }
  Slot output(const View& view) {
    out_.push_back(view);
    return {Slot::kOutput, out_.size() - 1};
  }

  Slot add(Step step) {
    step.width = width_;
    program_.steps.push_back(step);
    return step.to;
  }
  Slot compute(Opcode opcode, Slot a, Slot b = {}, Slot c = {}) {
    return add({opcode, new_register(), {a, b, c}});
  }
  Slot along(Opcode opcode, Slot source, Along axis) {
    width_ = axis.outer * axis.to * axis.inner;
    return add({.opcode = opcode, .to = new_register(), .from = {source}, .along = axis});
  }
  /// Reads an input as f32.
  Slot read(const View& view) {
    return view.dtype == DType::F32 ? input(view) : compute(Opcode::Widen, input(view));
  }
  Slot write(Slot value, const View& view) {
    return add({view.dtype == DType::F32 ? Opcode::Copy : Opcode::Narrow, output(view), {value}});
  }
  /// view = (a first b) then c.
  Slot write(Opcode first, Opcode then, std::array<Slot, 3> from, const View& view) {
    return add({first, output(view), from, 0, {}, then, view.dtype == DType::BF16});
  }

  /// Without a tolerance, each output has its dtype's.
  void run(std::optional<double> tolerance = {}) {
    const int64_t bytes = trial_.workspaces.fused_workspace(program_, rows_, trial_.threads);
    trial_.kernels.run_fused(program_, in_, out_, trial_.workspace(bytes));
    for (size_t i = 0; i < out_.size(); ++i) {
      const std::string name = fmt::format("out{}", i);
      tolerance ? trial_.expect(name, out_[i], *tolerance) : trial_.expect(name, out_[i]);
    }
  }

 private:
  Trial& trial_;
  int64_t rows_, width_, shift_;
  kernels::fused::Bytecode program_;
  std::vector<View> in_, out_;
};

/// SwiGLU's two passes, with the gradients written over their inputs.
void check_swiglu(Trial& t, DType dtype, int64_t rows, int64_t width, int64_t shift) {
  using enum Opcode;
  ProgramDraft forward(t, rows, width, shift), backward(t, rows, width, shift);
  const View gates = forward.normal(dtype), ups = forward.normal(dtype);
  Slot gate = forward.read(gates), up = forward.read(ups);
  forward.write(Multiply, Multiply, {gate, forward.compute(Sigmoid, gate), up},
                forward.normal(dtype));
  forward.run();

  gate = backward.read(gates), up = backward.read(ups);
  const Slot dy = backward.read(backward.normal(dtype)), s = backward.compute(Sigmoid, gate);
  const Slot d_silu = backward.compute(Multiply, dy, up),
             silu = backward.compute(Multiply, gate, s);
  const Slot rest = backward.compute(Subtract, backward.constant(1), s);
  const Slot slope = backward.compute(Multiply, silu, rest);
  backward.add({Multiply, backward.output(ups), {dy, silu}, 0, {}, {}, dtype == DType::BF16});
  backward.write(Add, Multiply, {slope, s, d_silu}, gates);
  backward.run();
}

/// Each opcode before Round, on all pairs of some numbers. The CPU rounds infinity to a NaN.
void check_opcodes(Trial& t, int64_t shift) {
  static constexpr std::array<double, 12> kNumbers{-INFINITY, -200, -2.5, -1,  0,        0.3,
                                                   1,         2.5,  4,    200, INFINITY, NAN};
  constexpr int64_t kCount = std::ssize(kNumbers), kPairs = kCount * kCount;
  const auto numbers = [&](int64_t repeats) {
    const auto number = [=](int64_t i) { return kNumbers.at(i / repeats % kCount); };
    return t.given(DType::F32, kPairs, 1, number, shift);
  };
  for (auto opcode = Opcode::Add; opcode < Opcode::Round;
       opcode = static_cast<Opcode>(static_cast<int>(opcode) + 1)) {
    ProgramDraft draft(t, kPairs, 1, shift);
    const Slot a = draft.input(numbers(1));
    const Slot b = opcode <= Opcode::Select ? draft.input(numbers(kCount)) : Slot{};
    const Slot c = opcode == Opcode::Select ? draft.constant(7) : Slot{};
    draft.add({opcode, draft.output(draft.normal(DType::F32)), {a, b, c}});
    draft.run(2e-6);
  }
}

struct RandomProgram {
  int steps, registers, inputs;
  bool has_bf16;
  uint64_t seeds = 1;
};

/// A random program of opcodes that every device rounds alike, so that no comparison can fall
/// differently. Its steps read and overwrite registers in any order, and read outputs back.
void check_random_program(Trial& t, RandomProgram kind, uint64_t seed) {
  using enum Opcode;
  uint64_t draws = 0;
  const auto pick = [&](const auto& list) { return list[hash(seed, draws++) % list.size()]; };
  const auto one_in = [&](uint64_t count) { return hash(seed, draws++) % count == 0; };
  const auto any_dtype = [&] { return kind.has_bf16 && one_in(2) ? DType::BF16 : DType::F32; };
  ProgramDraft draft(t, 7, 471);
  std::vector<Slot> small{draft.constant(-0.75F)}, registers;
  for (int i = 0; i < kind.inputs; ++i) small.push_back(draft.read(draft.normal(any_dtype())));
  std::vector<Slot> all = small;
  for (int i = 0; i < kind.registers; ++i)
    registers.push_back(all.emplace_back(draft.compute(Subtract, pick(small), pick(all))));
  Slot latest = all.back();
  for (int i = 0; i < kind.steps; ++i) {
    const auto source = [&] { return one_in(3) ? latest : pick(all); };
    Step step{pick(std::array{Add, Add, Subtract, Multiply, Minimum, Maximum, Less, Select, Abs,
                              Copy, Round}),
              pick(registers),
              {source()}};
    if (step.opcode <= Select) step.from[1] = step.opcode == Multiply ? pick(small) : source();
    if (chains(step.opcode) && one_in(2)) step.then = one_in(2) ? Add : Subtract;
    if (step.then || step.opcode == Select) step.from[2] = source();
    latest = draft.add(step);
    if (!one_in(4)) continue;
    const View view = draft.normal(any_dtype());
    const Slot output = draft.write(source(), view);
    all.push_back(view.dtype == DType::F32 ? output : draft.compute(Widen, output));
  }
  for (const Slot slot : all) latest = draft.compute(Add, latest, slot);
  draft.write(latest, draft.normal(DType::F32));
  draft.run(0);
}

/// A softmax along the middle axis, a window of it, and a row of weights.
void check_axes(Trial& t, DType dtype, int64_t rows, Along axis) {
  using enum Opcode;
  const int64_t width = axis.outer * axis.from * axis.inner;
  const Along spread{axis.outer, 1, axis.from, axis.inner};
  ProgramDraft draft(t, rows, width);
  const View logits = draft.normal(dtype);
  const Slot x = draft.read(logits);
  const Slot peak = draft.along(Repeat, draft.along(Max, x, axis), spread);
  const Slot powers = draft.compute(Exp, draft.compute(Subtract, x, peak));
  const Slot sum = draft.along(Sum, powers, axis);
  draft.write(sum, draft.normal(DType::F32));
  const Slot softmax = draft.compute(Divide, powers, draft.along(Repeat, sum, spread));
  const Slot weights = draft.compute(RepeatRow, draft.input(t.normal(dtype, width, 1)));
  draft.write(Multiply, Add, {softmax, weights, peak}, logits);
  for (const int64_t offset : {-1, 2}) {
    const Along window{axis.outer, axis.from, axis.from + offset, axis.inner, offset};
    const Slot part = draft.along(Window, softmax, window);
    draft.write(part, draft.normal(DType::F32));
  }
  draft.run();
}

/// Reductions straight from an operand. A NaN must reach its maximum, and an empty axis gives the
/// neutral.
void check_reductions(Trial& t, int64_t length) {
  constexpr int64_t kRows = 5;
  ProgramDraft draft(t, kRows, 1);
  const Slot x = draft.input(t.given(DType::F32, kRows, 2 * length, [=](int64_t i) -> double {
    return i == length + 1 ? NAN : normal(6, i) - 5;
  }));
  for (const Opcode opcode : {Opcode::Sum, Opcode::Max}) {
    const Slot result = draft.along(opcode, x, {2, length});
    draft.write(result, draft.normal(DType::F32));
  }
  draft.run();
}

/// A shared row is repeated for each head, weighs a part of the head, and is summed over the heads.
/// A tensor rank may have no heads.
void check_heads(Trial& t, DType dtype, int64_t heads) {
  using enum Opcode;
  constexpr int64_t kRows = 70, kWidth = 5, kPart = 3;
  ProgramDraft draft(t, kRows, heads * kWidth);
  const Slot shared = draft.input(t.normal(DType::F32, kRows, kPart));
  const Slot part =
      draft.along(Window, draft.read(draft.normal(dtype)), {heads, kWidth, kPart, 1, 2});
  const Slot product =
      draft.compute(Multiply, part, draft.along(Repeat, shared, {1, 1, heads, kPart}));
  draft.write(product, draft.normal(dtype));
  for (const Along axis : {Along{1, heads, 1, kPart}, {1, heads * kPart}}) {
    const Slot sum = draft.along(Sum, product, axis);
    draft.write(sum, draft.normal(dtype));
  }
  draft.run();
}

void check_reduce_rows(Trial& t, DType dtype, int64_t rows, int64_t columns) {
  const View x = t.given(dtype, rows, columns,
                         [](int64_t i) -> double { return i == 40 ? NAN : normal(7, i) - 5; });
  for (const Opcode opcode : {Opcode::Sum, Opcode::Max}) {
    // The maximum of no rows is minus infinity, which the CPU cannot round to bf16.
    if (opcode == Opcode::Max && rows == 0 && dtype == DType::BF16) continue;
    const View y = t.blank(dtype, columns, 1);
    t.kernels.reduce_rows(opcode, x, y);
    t.expect(std::string(name_of(opcode)), y, 0);
  }
}

void add_typed_fused_cases(KernelCases& cases, DType dtype) {
  using Sizes = std::array<int64_t, 3>;
  for (const Sizes sizes : {Sizes{0, 29, 0}, {13, 0, 0}, {13, 29, 0}, {9, 1'096, 0}, {5, 500, 1}}) {
    cases.push_back({"fused, flat",
                     fmt::format("SwiGLU in {}, {} x {}{}", name_of(dtype), sizes[0], sizes[1],
                                 describe_shift(sizes[2])),
                     [=](Trial& t) { check_swiglu(t, dtype, sizes[0], sizes[1], sizes[2]); }});
  }
  const auto add_axes = [&](int64_t rows, Along axis) {
    cases.push_back({"fused, along axes",
                     fmt::format("{}, {} x [{}, {}, {}]", name_of(dtype), rows, axis.outer,
                                 axis.from, axis.inner),
                     [=](Trial& t) { check_axes(t, dtype, rows, axis); }});
  };
  add_axes(0, {2, 3, 1, 2});
  add_axes(150, {2, 3, 1, 2});
  add_axes(5, {3, 120, 1, 1});
  add_axes(3, {1, 120, 1, 25});  // Its registers are in the workspace.
  for (const int64_t heads : {0, 2}) {
    cases.push_back({"fused, along axes", fmt::format("{}, {} heads", name_of(dtype), heads),
                     [=](Trial& t) { check_heads(t, dtype, heads); }});
  }
  for (const Sizes sizes : {Sizes{0, 5}, {4, 0}, {13, 24}, {300, 70}}) {
    cases.push_back({"reduce_rows", fmt::format("{}, {} x {}", name_of(dtype), sizes[0], sizes[1]),
                     [=](Trial& t) { check_reduce_rows(t, dtype, sizes[0], sizes[1]); }});
  }
}

}  // namespace

KernelCases fused_cases() {
  KernelCases cases;
  for (const DType dtype : {DType::F32, DType::BF16}) add_typed_fused_cases(cases, dtype);
  for (const int64_t shift : {0, 1}) {
    cases.push_back({"fused, flat", "every opcode" + describe_shift(shift),
                     [=](Trial& t) { check_opcodes(t, shift); }});
  }
  // The last three have too many steps, live results and operands for a GPU's fast interpreter.
  constexpr RandomProgram kKinds[] = {{8, 2, 2, true, 8}, {14, 3, 3, true, 8}, {12, 3, 2, false, 8},
                                      {110, 3, 2, true},  {2, 14, 2, true},    {2, 1, 17, true}};
  for (const RandomProgram kind : kKinds) {
    for (uint64_t seed = 0; seed < kind.seeds; ++seed) {
      cases.push_back(
          {"fused, flat",
           fmt::format("{} random steps on {} inputs, seed {}", kind.steps, kind.inputs, seed),
           [=](Trial& t) { check_random_program(t, kind, seed); }});
    }
  }
  for (const int64_t length : {0, 5, 70}) {
    cases.push_back({"fused, along axes", fmt::format("reductions of {}", length),
                     [=](Trial& t) { check_reductions(t, length); }});
  }
  return cases;
}

}  // namespace braid::check
