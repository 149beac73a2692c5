#include <numeric>

#include "braid/backend/cpu/kernels/access.h"
#include "support/checks.h"
#include "support/matrix.h"

namespace braid::test {
namespace {

TEST(Routing, TopKChoosesAsAStableSortDoes) {
  constexpr int64_t kRows = 9;
  Draws draws(1);
  for (const int64_t experts : {1, 5, 32, 70, 256}) {
    std::vector<float> scores = draws.normals(kRows * experts, 3);
    for (float& score : scores) score = std::round(score);
    const int64_t k = draws.between(1, experts);
    std::vector<float> wanted(scores.size());
    for (int64_t t = 0; t < kRows; ++t) {
      std::vector<int64_t> order(experts);
      std::iota(order.begin(), order.end(), t * experts);
      std::ranges::stable_sort(order, std::greater(), [&](int64_t i) { return scores[i]; });
      for (int64_t i = 0; i < k; ++i) wanted[order[i]] = 1;
    }
    on_every_target([&] {
      const Matrix chosen(kRows, experts);
      cpu::top_k(Matrix(kRows, scores), k, chosen);
      EXPECT_EQ(chosen.values(), wanted) << k << " of " << experts;
    });
  }
}

TEST(Routing, TopKTakesANanLast) {
  on_every_target([] {
    const Matrix chosen(2, 4);
    cpu::top_k(Matrix(2, {NAN, -INFINITY, -NAN, -1, NAN, NAN, NAN, INFINITY}), 2, chosen);
    EXPECT_THAT(chosen.values(), ElementsAre(0, 1, 0, 1, 1, 0, 0, 1));
  });
}

void check_lists(int64_t rows, int64_t experts, int64_t groups) {
  std::vector<float> weights = Draws(rows).normals(rows * experts);
  for (float& weight : weights) weight = std::abs(weight) > 1 ? weight : 0;
  const Matrix given = rows == 0 ? Matrix(0, experts) : Matrix(rows, weights);
  on_every_target([&] {
    const Matrix lists(groups, rows, DType::I32), counts(groups, 1, DType::I32);
    cpu::list_routed(given, lists, counts);
    std::vector<int32_t> lengths(groups);
    cpu::download(counts, lengths);
    for (int64_t g = 0; g < groups; ++g) {
      std::vector<int32_t> wanted;
      const Range group = split(experts, groups, g);
      for (int32_t t = 0; t < rows; ++t) {
        const auto first = weights.begin() + t * experts;
        if (std::count(first + group.begin, first + group.end, 0) < group.size())
          wanted.push_back(t);
      }
      const int32_t* list = cpu::row<int32_t>(lists, g);
      EXPECT_EQ(std::vector(list, list + lengths[g]), wanted) << g << " of " << groups;
    }
  });
}

TEST(Routing, ListsTheRowsOfEachGroup) {
  for (const int64_t groups : {1, 3, 7, 9}) check_lists(150, 7, groups);
  check_lists(0, 4, 2);
}

/// Moves `listed` rows out of a matrix of 101 and back. The packed matrix has 2 rows and 3 columns
/// to spare.
void check_moves(DType of_whole, DType of_packed, int64_t listed, int64_t width, Range columns) {
  constexpr int64_t kRows = 101;
  const int64_t packed_rows = listed + 2, packed_width = columns.size() + 3;
  Draws draws(listed);
  const auto whole = Matrix(kRows, draws.normals(kRows * width), of_whole).values();
  const Matrix terms(packed_rows, draws.normals(packed_rows * packed_width), of_packed);
  const std::vector<float> added = terms.values();
  const Matrix rows(listed, 1, DType::I32);
  std::vector<float> gathered(added.size()), sums = whole;
  for (int32_t i = 0; i < listed; ++i) {
    const int64_t row = *cpu::row<int32_t>(rows, i) = int64_t{7} * i % kRows;
    for (int64_t j = 0; j < columns.size(); ++j) {
      gathered[i * packed_width + j] = whole[row * width + columns.begin + j];
      sums[row * width + columns.begin + j] += added[i * packed_width + j];
    }
  }
  on_every_target([&] {
    const Matrix both(kRows, whole, of_whole), packed(packed_rows, packed_width, of_packed);
    cpu::gather_rows(both, rows, columns, packed);
    cpu::scatter_add_rows(terms, rows, columns, both);
    EXPECT_EQ(packed.values(), Matrix(packed_rows, gathered, of_packed).values());
    EXPECT_EQ(both.values(), Matrix(kRows, sums, of_whole).values());
  });
}

TEST(Routing, GathersAndScattersRowsInAnyTwoDtypes) {
  for (const DType of_whole : {DType::F32, DType::BF16}) {
    for (const DType of_packed : {DType::F32, DType::BF16}) {
      check_moves(of_whole, of_packed, 90, 203, {2, 201});
      check_moves(of_whole, of_packed, 11, 8, {5, 6});
      check_moves(of_whole, of_packed, 11, 8, {8, 8});
      check_moves(of_whole, of_packed, 0, 8, {0, 8});
    }
  }
}

}  // namespace
}  // namespace braid::test
