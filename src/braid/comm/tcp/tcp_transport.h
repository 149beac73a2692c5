#pragma once

#include <algorithm>
#include <memory>
#include <optional>

#include "braid/comm/failure.h"
#include "braid/comm/tcp/secret.h"
#include "braid/comm/topology/listening.h"
#include "braid/comm/topology/member.h"
#include "braid/comm/transport.h"

namespace braid::comm::tcp {

class Endpoint;

/// Starts an endpoint on the addresses of `own`, and fills in the ports that were 0.
std::shared_ptr<Endpoint> listen(Member& own, const Token& secret, const Listening& rules = {});

/// Timeouts are in seconds, and the same on every rank.
struct Timeouts {
  static constexpr double kLeastFailover = 0.1;
  double connect = 120;
  double operation = 1836;    ///< The wait for a peer to make its call, or to be heard at all.
  double failover = 5;        ///< The longest silence on one NIC.
  double retry_interval = 0;  ///< If not 0, it replaces `failover` once the first retry has begun.
  /// If given, a link with a backup gives up after so many retries, and not only at `operation`.
  std::optional<int64_t> most_retries;

  /// The other NIC must get its turn before the link gives up.
  double on_one_nic() const { return std::min({failover, operation / 2, connect / 2}); }
  double between_retries() const { return retry_interval > 0 ? retry_interval : on_one_nic(); }
  double tick() const { return std::min({on_one_nic() / 5, between_retries() / 5, 1.0}); }
};

struct TransportPlan {
  int rank = 0;
  Members members;
  Timeouts timeouts;
  /// The transport's id: the same on all ranks, and new to their endpoints. The rendezvous has 0.
  uint64_t transport_id = 1;
  /// Whether all endpoints have been up, so that a peer that refuses a connection has died.
  bool all_have_listened = false;
  bool fails_over_between_servers = true;
  bool fails_over_between_pods = true;
  /// Whether a small message is copied and counts as sent before it is confirmed. A process must
  /// then destroy the transport before it ends. All ranks must agree on it.
  bool sends_eagerly = false;
  /// For each peer, whether its link is left to another transport. Empty for none.
  std::vector<bool> elsewhere;

  bool is_linked(int peer) const { return peer != rank && (elsewhere.empty() || !elsewhere[peer]); }
  bool may_fail_over(int peer) const;
};

/// The bytes that one rank has received, and the failovers of its links to higher ranks. So a sum
/// over the ranks counts each once.
struct Traffic {
  int64_t primary_bytes = 0;
  int64_t backup_bytes = 0;
  int64_t failovers = 0;
};

struct NicOrder {
  int rank;
  Nic nic;
};

/// The TCP transport: a link to each peer, that survives the loss of either of its NICs. Any thread
/// may call any method.
class TcpTransport final : public Transport {
 public:
  /// Returns at once; messages wait for their links. `others` serves the plan's `elsewhere` peers.
  TcpTransport(std::shared_ptr<Endpoint> endpoint, TransportPlan plan,
               std::unique_ptr<Transport> others = nullptr);
  /// Waits until the peers know that their messages have arrived.
  ~TcpTransport() override;
  TcpTransport(const TcpTransport&) = delete;
  TcpTransport& operator=(const TcpTransport&) = delete;

  int rank() const override { return plan_->rank; }
  int size() const override { return static_cast<int>(plan_->members.size()); }
  void exchange(std::span<const Outgoing> sends, std::span<const Incoming> receives,
                const Work& meanwhile) override;

  /// Returns when every link has come up, or throws why one cannot.
  void await_links();

  /// Moves each link with a backup that touches a listed rank. All ranks must give the same orders.
  void order(std::span<const NicOrder> orders);

  /// Fails the exchanges in progress and all later ones. Unless this rank is just suspended, peers
  /// get the failure's message when they next need this rank.
  void close(const Failure& failure);

  /// Why the transport is closed, or why a link has ended that no rank closed in good order.
  std::optional<Failure> failure();
  Traffic traffic();

 private:
  struct State;

  std::shared_ptr<Endpoint> endpoint_;
  std::shared_ptr<const TransportPlan> plan_;
  std::unique_ptr<Transport> others_;
  std::shared_ptr<State> state_;
};

}  // namespace braid::comm::tcp
