#include "braid/parallel/micro_batches.h"

namespace braid::parallel {

std::vector<Range> deal_micro_batches(int64_t sequences, int64_t limit, DataRank place) {
  const int64_t rounds = ceil_div(sequences, limit * place.ranks);
  std::vector<Range> mine;
  for (int64_t round = 0; round < rounds; ++round) {
    mine.push_back(split(sequences, rounds * place.ranks, round * place.ranks + place.rank));
  }
  return mine;
}

}  // namespace braid::parallel
