#include <deque>
#include <future>
#include <map>

#include "braid/comm/collectives/communicator.h"
#include "braid/comm/collectives/parts.h"

namespace braid::comm {
namespace {

/// The messages between this rank and one peer, in each direction's order.
struct Conversation {
  std::deque<Message> sends, receives;

  bool is_over() const { return sends.empty() && receives.empty(); }

  /// The next send and the next receive. If one is lacking, the other stands in for it.
  Opening opening(int rank) const {
    const auto call = [&](const Message& m) {
      return RankCall{rank, {m.direction, m.dtype, {}, m.peer, m.count}};
    };
    return {{call((sends.empty() ? receives : sends).front()),
             call((receives.empty() ? sends : receives).front())}};
  }
};

/// Whether the calls are the two ends of one message. Throws if the ends differ in dtype or count.
bool meet(const RankCall& send, const RankCall& receive) {
  const Signature& a = send.signature;
  const Signature& b = receive.signature;
  if (a.operation != Operation::Send || b.operation != Operation::Recv) return false;
  if (a.dtype != b.dtype || a.elements != b.elements) disagree(send, receive);
  return true;
}

Bytes take_first(std::deque<Message>& messages) {
  const Message message = messages.front();
  messages.pop_front();
  return bytes_at(message.address, {0, message.count}, message.dtype);
}

void converse(Transport& transport, int peer, Conversation conversation) {
  const bool alone = peer == transport.rank();
  while (!conversation.is_over()) {
    const Opening own = conversation.opening(transport.rank());
    Opening theirs = own;
    if (!alone) transport.swap({peer, bytes_of(own)}, {peer, writable_bytes_of(theirs)});
    const bool sends = meet(own.calls[0], theirs.calls[1]);
    const bool receives = meet(theirs.calls[0], own.calls[1]);
    if (!sends && !receives) disagree(own.calls[0], theirs.calls[0]);
    const Bytes out = sends ? take_first(conversation.sends) : Bytes{};
    const Bytes in = receives ? take_first(conversation.receives) : Bytes{};
    alone ? move_bytes(out, in) : transport.swap({peer, out}, {peer, in});
  }
}

}  // namespace

// Each peer but the first gets a thread, so that a late peer holds up no other.
void Communicator::send_receive(std::span<const Message> messages) {
  std::map<int, Conversation> conversations;
  for (const Message& message : messages) {
    Conversation& with_peer = conversations[message.peer];
    (message.direction == Operation::Send ? with_peer.sends : with_peer.receives)
        .push_back(message);
    if (message.direction != Operation::Send || message.peer == rank()) continue;
    const int64_t bytes = message.count * size_of(message.dtype);
    sent_bytes_ += bytes;
    if (hierarchy_.is_remote(message.peer)) crossing_.add_message(bytes);
  }
  std::vector<std::future<void>> running;
  running.reserve(conversations.size());
  for (auto& [peer, conversation] : conversations) {
    running.push_back(std::async(running.empty() ? std::launch::deferred : std::launch::async,
                                 converse, std::ref(*transport_), peer, std::move(conversation)));
  }
  for (std::future<void>& one : running) one.get();
}

}  // namespace braid::comm
