// Cases for the routing of a mixture of experts. Every device must give the same bits.

#include <fmt/format.h>

#include <cmath>

#include "braid/base/random.h"
#include "braid/check/trial.h"

namespace braid::check {
namespace {

using kernels::View;

void check_top_k(Trial& t, int64_t rows, int64_t experts, int64_t k) {
  // Every other row has ties, and the numbers that are hard to order.
  const View scores = t.given(DType::F32, rows, experts, [=](int64_t i) -> double {
    constexpr std::array<double, 7> kHard{NAN, -INFINITY, -1, -0.0, 0, 1, INFINITY};
    return i / experts % 2 == 0 ? normal(8, i) : kHard.at(hash(8, i) % kHard.size());
  });
  const View chosen = t.blank(DType::F32, rows, experts);
  t.kernels.top_k(scores, k, chosen);
  t.expect("chosen", chosen, 0);
}

void check_list_routed(Trial& t, int64_t rows, int64_t experts, int64_t groups) {
  const View weights = t.given(DType::F32, rows, experts, [](int64_t i) -> double {
    return i == 5 ? NAN : hash(9, i) % 4 == 0 ? normal(9, i) : 0;
  });
  const View lists = t.blank(DType::I32, groups, rows + 1), counts = t.blank(DType::I32, groups, 1);
  t.kernels.list_routed(weights, lists, counts);
  std::vector<int32_t> on_host(groups);
  t.kernels.download(counts, on_host);
  t.expect("lists", lists, 0);
  t.expect("counts", counts, 0);
  t.expect("downloaded counts",
           t.given(DType::I32, groups, 1, [&](int64_t g) { return on_host[g]; }), 0);
}

/// `listed` rows of a whole matrix move to a packed one, which has a few rows more, and back.
struct MovedRows {
  static constexpr int64_t kWholeRows = 41;

  int64_t listed, whole_width;
  Range columns;
  int64_t packed_width;
  int64_t shift = 0;

  void run(Trial& t, DType of_whole, DType of_packed) const {
    const View rows = t.given(DType::I32, listed, 1,
                              [](int64_t i) { return static_cast<double>(i * 7 % kWholeRows); });
    const View whole = t.normal(of_whole, kWholeRows, whole_width, 1, 0, shift);
    const View packed = t.blank(of_packed, round_up(listed, 4), packed_width);
    t.kernels.gather_rows(whole, rows, columns, packed);
    t.kernels.scatter_add_rows(t.normal(of_packed, packed.rows, packed_width), rows, columns,
                               whole);
    const View first = t.blank(of_packed, listed, packed_width);
    t.kernels.gather_rows(whole, {}, columns, first);
    t.kernels.scatter_add_rows(first, {}, columns, whole);
    t.expect("gathered", packed, 0);
    t.expect("the first rows", first, 0);
    t.expect("sums", whole, 0);
  }
};

void add_moved_rows_cases(KernelCases& cases, DType of_whole, DType of_packed) {
  for (const MovedRows& one : std::initializer_list<MovedRows>{{37, 136, {0, 136}, 136},
                                                               {9, 48, {8, 32}, 32},
                                                               {9, 48, {8, 32}, 32, 1},
                                                               {13, 29, {3, 22}, 21},
                                                               {41, 8, {5, 6}, 1},
                                                               {5, 8, {8, 8}, 8},
                                                               {5, 8, {8, 8}, 0},
                                                               {0, 8, {0, 8}, 8}}) {
    cases.push_back({"gather_rows, scatter_add_rows",
                     fmt::format("{} x {} of {} columns in {}, packed to {} in {}{}", one.listed,
                                 one.columns.size(), one.whole_width, name_of(of_whole),
                                 one.packed_width, name_of(of_packed), describe_shift(one.shift)),
                     [=](Trial& t) { one.run(t, of_whole, of_packed); }});
  }
}

}  // namespace

KernelCases router_cases(int64_t experts, int64_t top_k) {
  return {{"top_k", "", [=](Trial& t) { check_top_k(t, 20, experts, top_k); }},
          {"list_routed", "", [=](Trial& t) { check_list_routed(t, 300, experts, experts); }}};
}

KernelCases routing_cases() {
  using Sizes = std::array<int64_t, 3>;
  KernelCases cases;
  for (const Sizes s :
       {Sizes{0, 8, 2}, {9, 1, 1}, {9, 5, 0}, {20, 7, 7}, {20, 70, 3}, {9, 256, 8}}) {
    cases.push_back({"top_k", fmt::format("{} of {} x {}", s[2], s[0], s[1]),
                     [=](Trial& t) { check_top_k(t, s[0], s[1], s[2]); }});
  }
  for (const Sizes s : {Sizes{0, 4, 4}, {9, 0, 2}, {13, 2, 3}, {600, 5, 5}, {257, 11, 3}}) {
    cases.push_back({"list_routed", fmt::format("{} x {} in {} groups", s[0], s[1], s[2]),
                     [=](Trial& t) { check_list_routed(t, s[0], s[1], s[2]); }});
  }
  for (const DType of_whole : {DType::F32, DType::BF16}) {
    for (const DType of_packed : {DType::F32, DType::BF16})
      add_moved_rows_cases(cases, of_whole, of_packed);
  }
  return cases;
}

}  // namespace braid::check
