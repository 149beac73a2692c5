#include "support/collectives.h"

#include "braid/device/pointer.h"
#include "support/checks.h"

namespace braid::test {
namespace {

using Floats = std::vector<float>;

Address at(const Floats& values, int64_t index = 0) { return address_of(values.data() + index); }

Floats cut(const Floats& values, Range range) {
  return {values.begin() + range.begin, values.begin() + range.end};
}

}  // namespace

void check_random_collectives(comm::Communicator& communicator, uint64_t seed,
                              int64_t most_elements) {
  SCOPED_TRACE(
      fmt::format("seed {}, rank {} of {}", seed, communicator.rank(), communicator.size()));
  const int ranks = communicator.size();
  Draws draws(seed);  // Every rank draws the same.
  std::vector<Range> parts(ranks);
  const int64_t limit = draws.between(0, 7) == 0 ? 0 : most_elements;
  int64_t total = 0;
  for (int i = 0; i < ranks; ++i) {
    const int64_t begin = total + draws.between(0, 2);
    total = begin + (draws.between(0, 3) == 0 ? 0 : draws.between(0, limit));
    parts[permute(seed, i, ranks)] = {begin, total};
  }
  std::vector<Floats> inputs(ranks);
  for (Floats& input : inputs) input = draws.normals(total, 1e3F);
  Floats sum = inputs[0];
  for (int rank = 1; rank < ranks; ++rank) {
    for (int64_t i = 0; i < total; ++i) sum[i] += inputs[rank][i];
  }
  const Floats& input = inputs[communicator.rank()];
  const Range own = parts[communicator.rank()];
  const bool in_place = draws.between(0, 1) == 1;

  Floats whole = input;
  Floats part(own.size());
  communicator.reduce_scatter_v(at(whole), in_place ? at(whole, own.begin) : at(part), parts,
                                DType::F32);
  Floats expected = input;
  if (in_place) std::copy_n(sum.begin() + own.begin, own.size(), expected.begin() + own.begin);
  EXPECT_EQ(in_place ? cut(whole, own) : part, cut(sum, own));
  EXPECT_EQ(whole, expected);

  whole = in_place ? input : sum;
  expected = whole;
  for (int rank = 0; rank < ranks; ++rank) {
    const Range range = parts[rank];
    std::copy_n(inputs[rank].begin() + range.begin, range.size(), expected.begin() + range.begin);
  }
  communicator.all_gather_v(at(in_place ? whole : input, own.begin), at(whole), parts, DType::F32);
  EXPECT_EQ(whole, expected);

  whole = in_place ? input : Floats(total);
  communicator.all_reduce(at(in_place ? whole : input), at(whole), total, DType::F32);
  EXPECT_EQ(whole, sum);
}

void check_disagreement(comm::Communicator& communicator) {
  const int ranks = communicator.size();
  if (ranks == 1) return;
  const bool is_odd_one = communicator.rank() == ranks - 1;
  Floats values(100);
  std::vector<Range> parts = comm::split_parts(50, ranks);

  EXPECT_THAT(error_of<Error>([&] {
                communicator.all_reduce(at(values), at(values), is_odd_one ? 7 : 5, DType::F32);
              }),
              AllOf(HasSubstr(fmt::format("rank {} called AllReduce on 7 f32", ranks - 1)),
                    HasSubstr("on 5 f32")));
  EXPECT_THAT(error_of<Error>([&] {
                if (is_odd_one)
                  return communicator.all_reduce(at(values), at(values), 50, DType::F32);
                communicator.all_gather_v(at(values, 50), at(values), parts, DType::F32);
              }),
              AllOf(HasSubstr("AllReduce"), HasSubstr("AllGatherV")));
  if (is_odd_one) parts[1].begin = ++parts[0].end;
  EXPECT_THAT(error_of<Error>([&] {
                communicator.reduce_scatter_v(at(values), at(values, 50), parts, DType::F32);
              }),
              HasSubstr("split differently"));
  check_random_collectives(communicator, 1, 10);
}

}  // namespace braid::test
