#pragma once

#include <optional>

#include "braid/ops/common.h"

// How tokens cross between expert ranks. Each rank packs its tokens by destination, a token once
// for each rank that has any of its experts. A destination takes its senders' rows in rank order,
// `room` of them in a round, and the results go back to the same rows of a packed buffer.

namespace braid::ops {

struct Traffic {
  graph::ProcessGroup group;
  int64_t packed_rows = 0;    ///< The most rows that a rank can send, over all rounds.
  int64_t room = 0;           ///< The rows that a rank can receive in one round.
  double mean_rows = 0;       ///< What a rank receives if the load is even. It serves forecasts.
  std::optional<int> source;  ///< If present, only this rank sends.

  bool sends(int rank) const { return !source || *source == rank; }
};

enum class Way : bool { ToExperts, Back };

/// A rank gets whole rows of the activations, but only its own experts' routing weights.
enum class Columns : bool { All, OfDestination };

/// One micro-batch's rows in each round.
class Exchange {
 public:
  /// `counts` [ranks, ranks] has the rows that each sender has for each destination.
  Exchange(const Traffic& traffic, std::vector<int32_t> counts);

  /// The same on every rank.
  int64_t rounds() const;
  /// For each destination, the rows of this rank's packed buffer that travel in these `rounds`.
  std::vector<Range> sent(Range rounds) const;
  /// For each sender, where its rows arrive.
  std::vector<Range> received(int64_t round) const;

  void all_to_all(comm::Collectives& collectives, Way way, int64_t round, const kernels::View& from,
                  const kernels::View& to) const;
  /// Adds the rows that have come back in these `rounds` to their tokens' rows of `sum`.
  void unpack(const kernels::Kernels& kernels, const kernels::View& packed,
              const kernels::View& lists, Columns columns, Range rounds,
              const kernels::View& sum) const;

  std::span<const int32_t> own_counts() const {
    return std::span(counts_).subspan(rank_ * ranks_, ranks_);
  }

 private:
  /// The places of a sender's rows among all that a destination takes.
  Range queued(int64_t sender, int64_t destination) const;

  int64_t rank_, ranks_, room_;
  std::vector<int32_t> counts_;
};

/// Copies the `counts` rows of x that `lists` has for each destination, one list after another.
void pack_rows(const kernels::Kernels& kernels, const kernels::View& x, const kernels::View& lists,
               std::span<const int32_t> counts, Columns columns, const kernels::View& packed);

}  // namespace braid::ops
