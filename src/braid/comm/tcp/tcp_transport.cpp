#include "braid/comm/tcp/tcp_transport.h"

#include <future>

#include "braid/base/deadline.h"
#include "braid/comm/tcp/link.h"

namespace braid::comm::tcp {

/// Only the endpoint's work uses this state.
struct TcpTransport::State {
  /// A caller's thread, waiting for a condition on the endpoint's thread.
  struct Waiter {
    std::function<bool()> is_over;  ///< It may throw a Failure.
    std::promise<void> result;
  };

  std::map<int, std::shared_ptr<Link>> links;
  std::list<Waiter> waiters;
  std::optional<Failure> closed;
  bool is_destroyed = false;
  Signal clock;

  explicit State(asio::io_context& io) : clock(io) {}

  /// Runs `begin`, if given, on the endpoint's thread, and waits until `is_over` there.
  std::future<void> wait(Endpoint& endpoint, std::function<void()> begin,
                         std::function<bool()> is_over,
                         Endpoint::Runner runner = Endpoint::Runner::Thread) {
    auto waiter = std::make_shared<Waiter>(Waiter{std::move(is_over), {}});
    std::future<void> result = waiter->result.get_future();
    endpoint.post(
        [this, begin = std::move(begin), waiter] {
          if (begin) begin();
          waiters.push_back(std::move(*waiter));
          check_waiters();
        },
        runner);
    return result;
  }

  void check_waiters() {
    waiters.remove_if([](Waiter& waiter) {
      try {
        if (!waiter.is_over()) return false;
        waiter.result.set_value();
      } catch (const Failure&) {
        waiter.result.set_exception(std::current_exception());
      }
      return true;
    });
  }

  void close(const Failure& failure, const std::string& reason) {
    if (closed) return;
    closed = failure;
    for (const auto& entry : links) entry.second->leave(reason);
    check_waiters();
  }

  void check(int peer) const {
    if (closed) throw Failure(*closed);
    if (const auto& failure = links.at(peer)->failure()) throw Failure(*failure);
  }

  static Coroutine<> keep_time(std::shared_ptr<State> self, double tick) {
    while (!self->is_destroyed) {
      co_await self->clock.wait(tick);
      for (const auto& entry : self->links) entry.second->tick(tick);
    }
  }
};

std::shared_ptr<Endpoint> listen(Member& own, const Token& secret, const Listening& rules) {
  return std::make_shared<Endpoint>(own, secret, rules);
}

bool TransportPlan::may_fail_over(int peer) const {
  const Member& own = members[rank];
  const Member& other = members[peer];
  if (!link_has_backup(own, other)) return false;
  if (own.super_pod != other.super_pod) return fails_over_between_pods;
  return own.server == other.server || fails_over_between_servers;
}

TcpTransport::TcpTransport(std::shared_ptr<Endpoint> endpoint, TransportPlan plan,
                           std::unique_ptr<Transport> others)
    : endpoint_(std::move(endpoint)),
      plan_(std::make_shared<TransportPlan>(std::move(plan))),
      others_(std::move(others)) {
  endpoint_->call([this] {
    state_ = std::make_shared<State>(endpoint_->io());
    const auto check_waiters = [weak = std::weak_ptr(state_)] {
      if (const auto state = weak.lock()) state->check_waiters();
    };
    for (int peer = 0; peer < size(); ++peer) {
      if (!plan_->is_linked(peer)) continue;
      state_->links[peer] = std::make_shared<Link>(*endpoint_, plan_, peer, check_waiters);
      state_->links[peer]->start();
    }
    endpoint_->serve(plan_->transport_id,
                     [this](const ConnectionPtr& connection, const Greeting& greeting) {
                       const auto link = state_->links.find(static_cast<int>(greeting.from));
                       if (link != state_->links.end() && static_cast<int>(greeting.to) == rank()) {
                         link->second->accept(connection, greeting);
                       }
                     });
    spawn(endpoint_->io(), State::keep_time(state_, plan_->timeouts.tick()));
  });
}

TcpTransport::~TcpTransport() {
  State& state = *state_;
  const auto flush = [&] {
    for (const auto& entry : state.links) entry.second->flush();
  };
  const auto are_flushed = [&] {
    return std::ranges::all_of(state.links,
                               [](const auto& entry) { return entry.second->is_flushed(); });
  };
  Deadline(plan_->timeouts.operation).wait_for(state.wait(*endpoint_, flush, are_flushed));
  const auto leave = [&] { state.close({Cause::PeerLeft, "the communicator is closed"}, ""); };
  const auto have_left = [&] {
    return std::all_of(state.links.begin(), state.links.end(),
                       [](const auto& entry) { return entry.second->failure().has_value(); });
  };
  state.wait(*endpoint_, leave, have_left).wait();
  endpoint_->call([&] {
    endpoint_->forget(plan_->transport_id);
    state.is_destroyed = true;
    state.clock.notify();
    state_.reset();
  });
}

void TcpTransport::exchange(std::span<const Outgoing> sends, std::span<const Incoming> receives,
                            const Work& meanwhile) {
  State& state = *state_;
  std::map<int, int> pending;  // Messages, by peer.
  size_t bytes = 0;
  const auto sort_out = [&](const auto& messages, auto& here, auto& elsewhere) {
    for (const auto& message : messages) {
      if (message.bytes.empty()) continue;
      const bool is_here = plan_->is_linked(message.peer);
      (is_here ? here : elsewhere).push_back(message);
      if (is_here) ++pending[message.peer];
      bytes += message.bytes.size();
    }
  };
  std::vector<Outgoing> own_sends, other_sends;
  std::vector<Incoming> own_receives, other_receives;
  sort_out(sends, own_sends, other_sends);
  sort_out(receives, own_receives, other_receives);
  const auto do_the_rest = [&] {
    if (others_) return others_->exchange(other_sends, other_receives, meanwhile);
    if (meanwhile) meanwhile();
  };
  if (pending.empty()) return do_the_rest();

  const auto done = [&](int peer) -> Done {
    return [&, peer] {
      if (--pending[peer] == 0) pending.erase(peer);
      if (pending.empty()) state.check_waiters();
    };
  };
  const auto begin = [&] {
    const auto is_open = [&](int peer) { return !state.closed && !state.links[peer]->failure(); };
    for (const Outgoing& send : own_sends) {
      if (is_open(send.peer)) state.links[send.peer]->send(send.bytes, done(send.peer));
    }
    for (const Incoming& receive : own_receives) {
      if (is_open(receive.peer))
        state.links[receive.peer]->receive(receive.bytes, done(receive.peer));
    }
  };
  const auto is_over = [&] {
    for (const auto& entry : pending) state.check(entry.first);
    return pending.empty();
  };

  constexpr size_t kFewBytes = size_t{128} << 10;
  const bool is_brief = bytes <= kFewBytes && other_sends.empty() && other_receives.empty();
  std::future<void> result = state.wait(
      *endpoint_, begin, is_over, is_brief ? Endpoint::Runner::Caller : Endpoint::Runner::Thread);
  try {
    do_the_rest();
    if (is_brief) endpoint_->run_until_ready(result);
    if (!Deadline(plan_->timeouts.operation).wait_for(result)) {
      endpoint_->call([&] {
        if (pending.empty()) return;
        // A peer that is alive may only be waiting for the one that is not.
        const auto quietest = std::max_element(
            state.links.begin(), state.links.end(), [](const auto& a, const auto& b) {
              return a.second->silent_seconds() < b.second->silent_seconds();
            });
        const Link& blamed = quietest->second->is_silent() ? *quietest->second
                                                           : *state.links[pending.begin()->first];
        throw Failure(Cause::Timeout, blamed.diagnosis());
      });
    }
    result.get();
  } catch (const Failure& failure) {
    close(failure);  // Closing also makes the other links let go of the caller's memory.
    throw;
  }
}

void TcpTransport::await_links() {
  State& state = *state_;
  const auto are_up = [&] {
    bool all = true;
    for (const auto& entry : state.links) {
      if (entry.second->has_come_up()) continue;
      state.check(entry.first);
      all = false;
    }
    return all;
  };
  try {
    state.wait(*endpoint_, nullptr, are_up).get();
  } catch (const Failure& failure) {
    close(failure);
    throw;
  }
}

void TcpTransport::order(std::span<const NicOrder> orders) {
  endpoint_->call([&] {
    for (const NicOrder& order : orders) {
      for (const auto& [peer, link] : state_->links) {
        if ((order.rank == rank() || order.rank == peer) &&
            link_has_backup(plan_->members[rank()], plan_->members[peer])) {
          link->order(order.nic);
        }
      }
    }
  });
}

void TcpTransport::close(const Failure& failure) {
  const bool is_fault = failure.cause() != Cause::Suspended;
  endpoint_->call([&] { state_->close(failure, is_fault ? failure.what() : ""); });
}

std::optional<Failure> TcpTransport::failure() {
  std::optional<Failure> found;
  endpoint_->call([&] {
    found = state_->closed;
    for (const auto& entry : state_->links) {
      if (!found && entry.second->has_fault()) found = entry.second->failure();
    }
  });
  return found;
}

Traffic TcpTransport::traffic() {
  Traffic total;
  endpoint_->call([&] {
    for (const auto& entry : state_->links) {
      total.primary_bytes += entry.second->traffic().primary_bytes;
      total.backup_bytes += entry.second->traffic().backup_bytes;
      total.failovers += entry.second->traffic().failovers;
    }
  });
  return total;
}

}  // namespace braid::comm::tcp
