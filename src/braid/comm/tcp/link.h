#pragma once

#include <optional>

#include "braid/comm/failure.h"
#include "braid/comm/tcp/endpoint.h"
#include "braid/comm/tcp/ledger.h"
#include "braid/comm/tcp/tcp_transport.h"

namespace braid::comm::tcp {

/// This rank's end of the link to one peer. Only the endpoint's work uses it.
///
/// Each end dials a connection for the bytes that it sends. Back over that connection come only the
/// receiver's positions: after each message or a few eager ones, and at each tick. Neither data nor
/// computing can delay the positions, so silence means a dead path. Then the end dials the other
/// NIC, and its peer follows. Once the NIC that failed has answered two probes, the link returns to
/// it.
class Link : public std::enable_shared_from_this<Link> {
 public:
  /// `changed` is called when the link may have come up, and when it ends.
  Link(Endpoint& endpoint, std::shared_ptr<const TransportPlan> plan, int peer,
       std::function<void()> changed);

  void start();
  void accept(const ConnectionPtr& connection, const Greeting& greeting);
  /// Time counts only in ticks, so a process that was stopped does not blame its links.
  void tick(double seconds);

  void send(ConstBytes message, Done done);
  void receive(Bytes message, Done done);

  /// Confirms what has arrived, and calls `changed` once the peer has confirmed all that was sent.
  void flush();
  bool is_flushed() const { return outbox_.empty(); }

  /// Both ends must give the same orders.
  void order(Nic nic);
  /// Lets go of all messages, and tells the peer why. The reason may be empty.
  void leave(const std::string& reason);
  /// Lets go of all messages, and falls silent.
  void end(const Failure& failure, bool is_fault = true);

  bool has_come_up() const { return was_accepted_ && peer_incarnation_ != 0; }
  /// Why the link has ended, if it has.
  const std::optional<Failure>& failure() const { return failure_; }
  bool has_fault() const { return has_fault_; }
  const Traffic& traffic() const { return traffic_; }
  double silent_seconds() const { return silent_seconds_; }
  bool is_silent() const { return !failure_ && silent_seconds_ > 2 * plan_->timeouts.tick(); }
  /// Explains a timeout in waiting for this peer.
  std::string diagnosis() const;

 private:
  // A coroutine takes `self` to keep the link alive.
  Coroutine<> keep_dialling(std::shared_ptr<Link> self);
  Coroutine<> dial(ConnectionPtr connection);
  Coroutine<> write_messages(std::shared_ptr<Link> self, ConnectionPtr connection,
                             LinkPosition next);
  Coroutine<> read_messages(std::shared_ptr<Link> self, ConnectionPtr connection, Nic nic);
  Coroutine<> read_farewell(std::shared_ptr<Link> self, ConnectionPtr connection);
  Coroutine<> probe_spare_nic(std::shared_ptr<Link> self);
  Coroutine<> confirm_soon(std::shared_ptr<Link> self);

  bool is_eager(size_t bytes) const;
  void confirm();
  bool has_failed_over() const { return choice_.failures % 2 == 1; }
  void return_to_mended_nic();
  void choose(NicChoice choice);
  void try_other_nic();
  void note_refusal();
  void note_arrival(Nic nic);
  void finish_leaving();
  void hang_up();
  std::string route(Nic nic) const;

  Endpoint& endpoint_;
  std::shared_ptr<const TransportPlan> plan_;
  int peer_;
  std::function<void()> changed_;

  Outbox outbox_;
  Inbox inbox_;
  size_t copied_bytes_ = 0;  // Of the eager messages in the outbox.
  bool owes_confirmation_ = false, is_flushing_ = false;
  ConnectionPtr out_, in_, probe_;
  Signal redial_, sendable_, receivable_;

  uint64_t incarnation_, peer_incarnation_ = 0;
  uint64_t attempt_ = 0, peer_attempt_ = 0;
  double pause_seconds_ = 0;  // The back-off between failed dials.
  NicChoice choice_;
  uint32_t orders_ = 0;  // Orders given at this end. `choice_` may be ahead, following the peer.
  Nic settled_ = Nic::Primary;  // Where the link last worked, or was told to.
  bool was_accepted_ = false;
  int refusals_ = 0, retries_ = 0;  // These and the next two count since the peer was last heard.
  double silent_seconds_ = 0;
  double seconds_on_nic_ = 0;
  std::string last_error_ = "it did not answer";
  double seconds_since_probe_ = kNever;
  bool spare_answers_ = true;
  int returns_ = 0;  // Each doubles the time between probes, so that a bad NIC costs few pauses.

  std::optional<std::string> leaving_;
  std::optional<Failure> failure_;
  bool has_fault_ = false;
  Traffic traffic_;
};

}  // namespace braid::comm::tcp
