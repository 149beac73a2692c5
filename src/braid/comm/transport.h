#pragma once

#include <cstddef>
#include <span>

namespace braid::comm {

struct Outgoing {
  int peer;
  std::span<const std::byte> bytes;
};

struct Incoming {
  int peer;
  std::span<std::byte> bytes;
};

/// Moves bytes between the ranks of one group. Every collective is written over this.
class Transport {
 public:
  virtual ~Transport() = default;
  virtual int rank() const = 0;
  virtual int size() const = 0;

  /// Starts all the messages together, and returns when all are done. Messages between two ranks
  /// match in order, and both ends know their size. An empty message is no message.
  virtual void exchange(std::span<const Outgoing> sends, std::span<const Incoming> receives) = 0;
};

}  // namespace braid::comm
