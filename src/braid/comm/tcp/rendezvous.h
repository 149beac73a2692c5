#pragma once

#include <memory>

#include "braid/comm/tcp/frames.h"
#include "braid/comm/tcp/tcp_transport.h"

// How ranks without a rank table find each other: each tells one rendezvous server its address, and
// hears everyone's once all have come.

namespace braid::comm::tcp {

/// All that a rank needs to join. It holds the secret, so only members may see it.
struct UniqueId {
  uint64_t magic = kMagic;
  Token secret{};
  WireAddress place;
};

/// The server of one rendezvous. It works in the background.
class Rendezvous {
 public:
  /// `timeout_seconds` count from when the first rank comes.
  Rendezvous(const std::string& ip, double timeout_seconds, const Listening& rules = {});
  ~Rendezvous();
  Rendezvous(const Rendezvous&) = delete;
  Rendezvous& operator=(const Rendezvous&) = delete;

  const UniqueId& unique_id() const { return unique_id_; }
  /// Whether no rank needs the server any more.
  bool is_over() const;

 private:
  class Meeting;

  UniqueId unique_id_;
  std::shared_ptr<Endpoint> endpoint_;
  std::shared_ptr<Meeting> meeting_;
};

/// Returns all ranks' addresses. Throws a Failure that says who is missing, or who disagrees.
Members join(Endpoint& endpoint, const UniqueId& unique_id, int rank, int ranks,
             const NetAddress& own, double timeout_seconds);

}  // namespace braid::comm::tcp
