#pragma once

#include <deque>
#include <functional>

#include "braid/comm/tcp/frames.h"

// The state of each direction of a link, which outlives its connections. A sender keeps a message,
// in the caller's memory or as a copy, until the receiver has confirmed it. A new connection starts
// at the position that the receiver names. So no byte is lost or repeated.

namespace braid::comm::tcp {

using Done = std::function<void()>;

class Outbox {
 public:
  void post(ConstBytes message, Done done) { messages_.emplace_back(message, std::move(done)); }
  bool empty() const { return messages_.empty(); }
  void clear() { messages_.clear(); }

  /// Finishes the messages before `position`. Throws a ProtocolError if it was never reached.
  void confirm(LinkPosition position);

  bool has(LinkPosition position) const {
    return position.messages - confirmed_ < messages_.size();
  }
  /// What to send from a position for which `has` is true.
  std::pair<MessageHeader, ConstBytes> rest(LinkPosition position) const;

 private:
  std::deque<std::pair<ConstBytes, Done>> messages_;
  uint64_t confirmed_ = 0;
};

class Inbox {
 public:
  void post(Bytes message, Done done) { messages_.emplace_back(message, std::move(done)); }
  bool empty() const { return messages_.empty(); }
  void clear() { messages_.clear(); }
  LinkPosition position() const { return position_; }

  /// Throws a ProtocolError unless `header` goes on from the position, with a possible size.
  void check(const MessageHeader& header) const;

  /// The part of the first message that has not arrived. Throws a ProtocolError if `header` gives
  /// it another size.
  Bytes room(const MessageHeader& header) const;

  /// Counts bytes that have been put in the `room`. Returns the message's Done if they complete it.
  Done advance(size_t bytes);

 private:
  std::deque<std::pair<Bytes, Done>> messages_;
  LinkPosition position_;
};

}  // namespace braid::comm::tcp
