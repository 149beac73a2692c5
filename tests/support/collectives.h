#pragma once

#include "braid/comm/communicator.h"

// Properties that the collectives have on every transport. All ranks call these together.

namespace braid::test {

/// Random counts with zeros, gaps and any order, in place and not: the results have exactly the
/// bits of a sum in rank order, and nothing else is touched.
void check_random_collectives(comm::Communicator& communicator, uint64_t seed,
                              int64_t most_elements);

/// If the last rank calls something else, every rank gets an error, and can go on afterwards.
void check_disagreement(comm::Communicator& communicator);

}  // namespace braid::test
