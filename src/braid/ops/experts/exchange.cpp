#include "braid/ops/experts/exchange.h"

#include "braid/comm/collectives/collectives.h"
#include "braid/ops/experts/rows.h"

namespace braid::ops {
namespace {

Range columns_for(Columns columns, const kernels::View& x, int64_t ranks, int64_t destination) {
  return columns == Columns::All ? Range{0, x.columns} : split(x.columns, ranks, destination);
}

}  // namespace

Exchange::Exchange(const Traffic& traffic, std::vector<int32_t> counts)
    : rank_(traffic.group.rank),
      ranks_(traffic.group.size),
      room_(traffic.room),
      counts_(std::move(counts)) {
  for (int sender = 0; sender < ranks_; ++sender) {
    if (!traffic.sends(sender)) std::fill_n(counts_.begin() + sender * ranks_, ranks_, 0);
  }
}

Range Exchange::queued(int64_t sender, int64_t destination) const {
  int64_t before = 0;
  for (int64_t earlier = 0; earlier < sender; ++earlier)
    before += counts_[earlier * ranks_ + destination];
  return {before, before + counts_[sender * ranks_ + destination]};
}

int64_t Exchange::rounds() const {
  int64_t most = 1;
  for (int64_t destination = 0; destination < ranks_; ++destination)
    most = std::max(most, ceil_div(queued(ranks_ - 1, destination).end, room_));
  return most;
}

std::vector<Range> Exchange::sent(Range rounds) const {
  std::vector<Range> rows(ranks_);
  for (int64_t destination = 0, first = 0; destination < ranks_; ++destination) {
    const Range own = queued(rank_, destination);
    rows[destination] =
        intersect({rounds.begin * room_, rounds.end * room_}, own).shifted(first - own.begin);
    first += own.size();
  }
  return rows;
}

std::vector<Range> Exchange::received(int64_t round) const {
  std::vector<Range> rows(ranks_);
  for (int64_t sender = 0; sender < ranks_; ++sender)
    rows[sender] = intersect(queued(sender, rank_).shifted(-round * room_), {0, room_});
  return rows;
}

void Exchange::all_to_all(comm::Collectives& collectives, Way way, int64_t round,
                          const kernels::View& from, const kernels::View& to) const {
  const auto elements = [&](std::vector<Range> rows) {
    for (Range& part : rows) part = {part.begin * from.columns, part.end * from.columns};
    return rows;
  };
  std::vector<Range> out = elements(sent({round, round + 1})), in = elements(received(round));
  if (way == Way::Back) std::swap(out, in);
  collectives.all_to_all_v(from.address, out, to.address, in, from.dtype);
}

void Exchange::unpack(const kernels::Kernels& kernels, const kernels::View& packed,
                      const kernels::View& lists, Columns columns, Range rounds,
                      const kernels::View& sum) const {
  const std::vector<Range> rows = sent(rounds);
  for (int64_t rank = 0, first = 0; rank < ranks_; first += own_counts()[rank++]) {
    if (rows[rank].empty()) continue;
    kernels.scatter_add_rows(packed.slice(rows[rank]),
                             listed_rows(lists, rank, rows[rank].shifted(-first)),
                             columns_for(columns, sum, ranks_, rank), sum);
  }
}

void pack_rows(const kernels::Kernels& kernels, const kernels::View& x, const kernels::View& lists,
               std::span<const int32_t> counts, Columns columns, const kernels::View& packed) {
  for (int64_t rank = 0, first = 0; rank < std::ssize(counts); first += counts[rank++]) {
    if (counts[rank] == 0) continue;
    const Range entries{0, counts[rank]};
    kernels.gather_rows(x, listed_rows(lists, rank, entries),
                        columns_for(columns, x, std::ssize(counts), rank),
                        packed.slice(entries.shifted(first)));
  }
}

}  // namespace braid::ops
