#pragma once

#include <cstdint>

#include "braid/base/error.h"

namespace braid::comm {

/// Why ranks could not communicate.
enum class Cause : uint8_t {
  Disagreement,  ///< Ranks made calls that do not match.
  Timeout,
  PeerLeft,  ///< A peer ended, failed or closed its communicator.
  Connect,
  Suspended,
  RetriesSpent
};

struct Failure : CodedError<Cause> {
  using CodedError::CodedError;
  Cause cause() const { return code(); }
};

}  // namespace braid::comm
