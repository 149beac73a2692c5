#include "braid/comm/tcp/link.h"

#include <cmath>
#include <cstring>
#include <utility>

#include "braid/base/log.h"

namespace braid::comm::tcp {
namespace {

constexpr double kFirstPauseSeconds = 0.002;
constexpr double kLongestPauseSeconds = 0.25;
constexpr double kProbeSeconds = 60;
constexpr size_t kChunkBytes = size_t{1} << 20U;
constexpr size_t kEagerBytes = size_t{16} << 10U, kMostCopiedBytes = size_t{4} << 20U;
constexpr double kConfirmSeconds = 2e-3;

uint64_t random_incarnation() {
  uint64_t name = 0;
  std::memcpy(&name, random_token().data(), sizeof(name));
  return name | 1U;
}

}  // namespace

Link::Link(Endpoint& endpoint, std::shared_ptr<const TransportPlan> plan, int peer,
           std::function<void()> changed)
    : endpoint_(endpoint),
      plan_(std::move(plan)),
      peer_(peer),
      changed_(std::move(changed)),
      redial_(endpoint.io()),
      sendable_(endpoint.io()),
      receivable_(endpoint.io()),
      incarnation_(random_incarnation()) {}

void Link::start() { spawn(endpoint_.io(), keep_dialling(shared_from_this())); }

// Sending.

bool Link::is_eager(size_t bytes) const { return plan_->sends_eagerly && bytes <= kEagerBytes; }

void Link::send(ConstBytes message, Done done) {
  sendable_.notify();
  if (!is_eager(message.size()) || copied_bytes_ > kMostCopiedBytes)
    return outbox_.post(message, std::move(done));
  const auto copy = std::make_shared<std::vector<std::byte>>(message.begin(), message.end());
  copied_bytes_ += copy->size();
  outbox_.post(*copy, [this, copy] { copied_bytes_ -= copy->size(); });
  done();
}

void Link::flush() {
  is_flushing_ = true;
  confirm();
}

Coroutine<> Link::keep_dialling(std::shared_ptr<Link> /*self*/) {
  while (!failure_) {
    const ConnectionPtr connection = out_ = std::make_shared<Connection>(endpoint_.io());
    try {
      co_await dial(connection);
    } catch (const std::exception& error) {
      last_error_ = connection->has_greeted() && !was_accepted_
                        ? "it is alive, but has not made this communicator, or not with the same "
                          "ranks, id and name"
                        : error.what();
    }
    if (connection->is_closed()) continue;  // On purpose.
    connection->close();
    if (leaving_ && !was_accepted_) finish_leaving();
    if (failure_) break;
    sendable_.notify();
    pause_seconds_ = std::clamp(2 * pause_seconds_, kFirstPauseSeconds, kLongestPauseSeconds);
    co_await redial_.wait(pause_seconds_);
  }
}

Coroutine<> Link::dial(ConnectionPtr connection) {
  const Nic nic = choice_.nic();
  const Greeting greeting{plan_->transport_id,
                          static_cast<uint32_t>(plan_->rank),
                          static_cast<uint32_t>(peer_),
                          incarnation_,
                          peer_incarnation_,
                          ++attempt_,
                          choice_,
                          leaving_.has_value()};
  const std::string own_ip = plan_->members[plan_->rank].on(nic).ip;
  const NetAddress target = plan_->members[peer_].on(nic);
  const bool listens = co_await connection->connect(own_ip, target);
  // A peer that is yet to start is no reason to leave a NIC that reaches its host.
  if (!was_accepted_) seconds_on_nic_ = 0;
  if (!listens) co_return note_refusal();
  co_await connection->greet(endpoint_.secret(), greeting);

  LinkPosition position;
  if (leaving_) {
    const Farewell farewell{inbox_.position(), decltype(Farewell::reason)::of(*leaving_)};
    co_await connection->write(bytes_of(farewell));
    try {
      co_await connection->read(writable_bytes_of(position));
    } catch (const Error&) {  // The peer hangs up once it has read the farewell.
      if (!connection->is_closed()) finish_leaving();
    }
    co_return;
  }

  for (bool is_first = true;; is_first = false) {
    co_await connection->read(writable_bytes_of(position));
    outbox_.confirm(position);
    if (is_flushing_) changed_();
    refusals_ = retries_ = 0;
    silent_seconds_ = seconds_on_nic_ = 0;
    if (!is_first) continue;
    note_arrival(nic);
    spawn(endpoint_.io(), write_messages(shared_from_this(), connection, position));
  }
}

Coroutine<> Link::write_messages(std::shared_ptr<Link> /*self*/, ConnectionPtr connection,
                                 LinkPosition next) {
  try {
    while (!connection->is_closed()) {
      if (!outbox_.has(next)) {
        co_await sendable_.wait();
        continue;
      }
      const std::pair<MessageHeader, ConstBytes> rest = outbox_.rest(next);
      ConstBytes header = bytes_of(rest.first);
      for (ConstBytes left = rest.second; !left.empty(); header = {}) {
        const ConstBytes chunk = left.first(std::min(left.size(), kChunkBytes));
        co_await connection->write(header, chunk);
        endpoint_.stay_alert();
        left = left.subspan(chunk.size());
      }
      next = {next.messages + 1, 0};
    }
  } catch (const std::exception&) {
    connection->close();
  }
}

// Receiving.

void Link::receive(Bytes message, Done done) {
  inbox_.post(message, std::move(done));
  receivable_.notify();
}

void Link::accept(const ConnectionPtr& connection, const Greeting& greeting) {
  const bool is_other_incarnation =
      (peer_incarnation_ != 0 && greeting.from_incarnation != peer_incarnation_) ||
      (greeting.to_incarnation != 0 && greeting.to_incarnation != incarnation_);
  if (failure_ || is_other_incarnation || greeting.attempt <= peer_attempt_) return;
  peer_attempt_ = greeting.attempt;
  if (greeting.is_leaving != 0) {
    return spawn(endpoint_.io(), read_farewell(shared_from_this(), connection));
  }
  if (leaving_) return;
  peer_incarnation_ = greeting.from_incarnation;
  if (in_) in_->close();
  in_ = connection;
  in_->write_now(bytes_of(inbox_.position()));
  spawn(endpoint_.io(), read_messages(shared_from_this(), connection, greeting.choice.nic()));
  if (greeting.choice > choice_) choose(greeting.choice);
  receivable_.notify();
  redial_.notify();
  changed_();
}

Coroutine<> Link::read_messages(std::shared_ptr<Link> /*self*/, ConnectionPtr connection, Nic nic) {
  try {
    for (;;) {
      MessageHeader header;
      co_await connection->read(writable_bytes_of(header));
      inbox_.check(header);
      while (inbox_.empty() && !connection->is_closed()) co_await receivable_.wait();
      if (connection->is_closed()) break;
      Done done;
      while (!done) {
        const size_t count = co_await connection->read_some(inbox_.room(header));
        (nic == Nic::Primary ? traffic_.primary_bytes : traffic_.backup_bytes) +=
            static_cast<int64_t>(count);
        endpoint_.stay_alert();
        done = inbox_.advance(count);
      }
      // The peer is told first, since this process may end as soon as it has its bytes.
      if (!is_eager(header.message_bytes)) {
        confirm();
      } else if (!std::exchange(owes_confirmation_, true)) {
        spawn(endpoint_.io(), confirm_soon(shared_from_this()));
      }
      done();
    }
  } catch (const std::exception&) {
    connection->close();
  }
}

void Link::confirm() {
  if (in_ && !in_->is_closed()) in_->write_now(bytes_of(inbox_.position()));
}

Coroutine<> Link::confirm_soon(std::shared_ptr<Link> /*self*/) {
  Signal pause(endpoint_.io());
  co_await pause.wait(kConfirmSeconds);
  owes_confirmation_ = false;
  confirm();
}

// Choosing a NIC.

void Link::tick(double seconds) {
  if (failure_) return;
  confirm();
  silent_seconds_ += seconds;
  seconds_on_nic_ += seconds;
  const Timeouts& limits = plan_->timeouts;
  const double patience = retries_ > 0 ? limits.between_retries() : limits.on_one_nic();
  // Long enough to try each NIC once.
  const double to_leave = std::min(limits.operation, 2 * limits.on_one_nic() + 1);
  if (silent_seconds_ > (leaving_ ? to_leave : was_accepted_ ? limits.operation : limits.connect)) {
    end({was_accepted_ ? Cause::Timeout : Cause::Connect, diagnosis()});
  } else if (was_accepted_ && plan_->may_fail_over(peer_) && retries_ == limits.most_retries) {
    if (seconds_on_nic_ > std::max(limits.on_one_nic(), patience))
      end({Cause::RetriesSpent, "{}, and MaxCnt allows no more retries", diagnosis()});
  } else if (seconds_on_nic_ > patience) {
    if (was_accepted_) ++retries_;
    try_other_nic();
  }
  seconds_since_probe_ += seconds;
  if (probe_ && seconds_since_probe_ > limits.on_one_nic()) probe_->close();
  const double probe_every =
      has_failed_over() ? std::ldexp(2 * limits.on_one_nic(), returns_) : kProbeSeconds;
  if (!probe_ && seconds_since_probe_ > probe_every && was_accepted_ && plan_->rank < peer_ &&
      plan_->may_fail_over(peer_)) {
    spawn(endpoint_.io(), probe_spare_nic(shared_from_this()));
  }
}

// Without a probe, a miscabled spare NIC would be noticed only when it is needed.
Coroutine<> Link::probe_spare_nic(std::shared_ptr<Link> /*self*/) {
  const Nic used = choice_.nic();
  const Nic spare = used == Nic::Primary ? Nic::Backup : Nic::Primary;
  const std::string own_ip = plan_->members[plan_->rank].on(spare).ip;
  const NetAddress target = plan_->members[peer_].on(spare);
  const Greeting to_no_link{.transport_id = plan_->transport_id};
  const ConnectionPtr connection = probe_ = std::make_shared<Connection>(endpoint_.io());
  seconds_since_probe_ = 0;
  bool answers = false;
  try {
    answers = co_await connection->connect(own_ip, target);
    if (answers) co_await connection->greet(endpoint_.secret(), to_no_link);
  } catch (const std::exception&) {
    answers = false;
  }
  probe_ = nullptr;
  if (failure_ || leaving_ || is_silent() || choice_.nic() != used) co_return;
  const bool answered_before = std::exchange(spare_answers_, answers);
  if (answered_before && answers && has_failed_over()) return_to_mended_nic();
  if (answered_before && !answers) {
    log_warning(
        fmt::format("the link between rank {} and rank {} is not protected for now: its {} NIC "
                    "({}) does not answer",
                    plan_->rank, peer_, name_of(spare), route(spare)));
  }
}

void Link::return_to_mended_nic() {
  constexpr int kMostDoublings = 6;
  returns_ = std::min(returns_ + 1, kMostDoublings);
  try_other_nic();
  settled_ = choice_.nic();
  log_info(fmt::format("the link between rank {} and rank {} is back on the {} NIC ({})",
                       plan_->rank, peer_, name_of(settled_), route(settled_)));
}

void Link::order(Nic nic) {
  const NicChoice ordered{++orders_, nic == Nic::Backup, 0};
  if (ordered > choice_) choose(ordered);
}

void Link::choose(NicChoice choice) {
  if (choice.orders != choice_.orders) settled_ = NicChoice{0, choice.ordered}.nic();
  if (std::exchange(choice_, choice).nic() == choice.nic()) return;
  seconds_on_nic_ = 0;
  if (out_) out_->close();
  redial_.notify();
}

/// Where there is no other NIC, a new connection at least escapes TCP's exponential back-off.
void Link::try_other_nic() {
  if (plan_->may_fail_over(peer_)) ++choice_.failures;
  seconds_on_nic_ = 0;
  if (out_) out_->close();
}

void Link::note_refusal() {
  last_error_ = "nothing listens there";
  if (leaving_) return finish_leaving();
  if (!was_accepted_ && !plan_->all_have_listened) return;
  if (++refusals_ < 2) return try_other_nic();
  end({Cause::PeerLeft, "rank {} has died: nothing listens at {} any more", peer_,
       plan_->members[peer_].on(choice_.nic()).text()});
}

void Link::note_arrival(Nic nic) {
  was_accepted_ = true;
  pause_seconds_ = 0;
  changed_();
  const Nic from = std::exchange(settled_, nic);
  if (from == nic || plan_->rank > peer_) return;  // The lower rank speaks for both.
  ++traffic_.failovers;
  spare_answers_ = false;
  seconds_since_probe_ = 0;
  log_warning(
      fmt::format("the link between rank {} and rank {} fell silent on the {} NIC ({}), and has "
                  "moved to the {} ({})",
                  plan_->rank, peer_, name_of(from), route(from), name_of(nic), route(nic)));
}

std::string Link::route(Nic nic) const {
  return fmt::format("{} to {}", plan_->members[plan_->rank].on(nic).text(),
                     plan_->members[peer_].on(nic).text());
}

std::string Link::diagnosis() const {
  const Member& peer = plan_->members[peer_];
  const std::string places = peer.has_backup() && plan_->may_fail_over(peer_)
                                 ? fmt::format("{} or {}", peer.primary.text(), peer.backup.text())
                                 : peer.on(choice_.nic()).text();
  if (!was_accepted_) {
    return fmt::format("rank {} could not reach rank {} at {}: {}", plan_->rank, peer_, places,
                       last_error_);
  }
  if (is_silent()) {
    return fmt::format("rank {} has not heard from rank {} at {} for {:.1f} s", plan_->rank, peer_,
                       places, silent_seconds_);
  }
  return fmt::format(
      "rank {} waited {} s for rank {}, which is alive, but has not made the matching call",
      plan_->rank, plan_->timeouts.operation, peer_);
}

// Ending.

void Link::leave(const std::string& reason) {
  if (failure_ || leaving_) return;
  leaving_ = reason;
  silent_seconds_ = 0;
  hang_up();
}

void Link::finish_leaving() { end({Cause::PeerLeft, "the link is closed"}, false); }

Coroutine<> Link::read_farewell(std::shared_ptr<Link> /*self*/, ConnectionPtr connection) {
  if (in_) in_->close();
  in_ = connection;
  try {
    Farewell farewell;
    co_await connection->read(writable_bytes_of(farewell));
    if (!leaving_) outbox_.confirm(farewell.received);
    const std::string reason = farewell.reason.str();
    end({Cause::PeerLeft,
         reason.empty() ? fmt::format("rank {} has closed or suspended the communicator", peer_)
                        : reason},
        !reason.empty());
  } catch (const std::exception&) {
    connection->close();
  }
}

void Link::end(const Failure& failure, bool is_fault) {
  if (failure_) return;
  failure_ = failure;
  has_fault_ = is_fault;
  hang_up();
  changed_();
}

void Link::hang_up() {
  for (const ConnectionPtr& connection : {out_, in_, probe_}) {
    if (connection) connection->close();
  }
  outbox_.clear();
  inbox_.clear();
  for (Signal* signal : {&redial_, &sendable_, &receivable_}) signal->notify();
}

}  // namespace braid::comm::tcp
