#pragma once

#include <cstdint>

#include "braid/base/dtype.h"
#include "braid/comm/transport.h"

namespace braid::comm {

enum class Collective : uint8_t { AllGatherV, ReduceScatterV, AllReduce };

/// The arguments of a collective call that must be the same on every rank.
struct Signature {
  Collective collective{};
  DType dtype{};
  int64_t elements = 0;
  uint64_t counts_hash = 0;

  bool operator==(const Signature&) const = default;
};

/// Throws on every rank, saying who called what, unless all ranks pass the same signature.
void check_signatures(Transport& transport, const Signature& signature);

}  // namespace braid::comm
