#include "braid/comm/signature.h"

#include <array>
#include <string>

#include "braid/base/error.h"

namespace braid::comm {
namespace {

struct Call {
  int rank = 0;
  Signature signature;
};

std::string describe(const Call& call) {
  constexpr std::array kNames{"AllGatherV", "ReduceScatterV", "AllReduce"};
  const Signature& signature = call.signature;
  return fmt::format("rank {} called {} on {} {} elements", call.rank,
                     kNames.at(static_cast<size_t>(signature.collective)), signature.elements,
                     name_of(signature.dtype));
}

}  // namespace

// Dissemination: in round k a rank tells the one 2^k ahead what it knows, so after ceil(log2 P)
// rounds each has heard from all. What it knows is one call, or two that differ. The pattern does
// not depend on the arguments, so ranks that disagree on them still meet.
void check_signatures(Transport& transport, const Signature& signature) {
  const int rank = transport.rank();
  const int size = transport.size();
  std::array<Call, 2> known{{{rank, signature}, {rank, signature}}};
  for (int distance = 1; distance < size; distance *= 2) {
    std::array<Call, 2> heard;
    const Outgoing send{(rank + distance) % size, std::as_bytes(std::span(known))};
    const Incoming receive{(rank - distance + size) % size,
                           std::as_writable_bytes(std::span(heard))};
    transport.exchange({&send, 1}, {&receive, 1});
    for (const Call& call : heard) {
      if (call.signature != signature) known[1] = call;
    }
  }
  const Signature& other = known[1].signature;
  if (other == signature) return;
  const bool split_differs =
      other.elements == signature.elements && other.counts_hash != signature.counts_hash;
  throw Error("ranks disagree on a collective: {}, and {}{}", describe(known[0]),
              describe(known[1]), split_differs ? ", split differently" : "");
}

}  // namespace braid::comm
