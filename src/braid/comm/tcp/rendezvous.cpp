#include "braid/comm/tcp/rendezvous.h"

#include <fmt/ranges.h>

#include <cmath>
#include <future>
#include <utility>

#include "braid/base/deadline.h"
#include "braid/comm/tcp/endpoint.h"

namespace braid::comm::tcp {
namespace {

constexpr uint64_t kRendezvousId = 0;

struct Arrival {
  uint32_t rank = 0, ranks = 0;
  WireAddress address;
};

/// If there is no error, everyone's address follows.
struct Reply {
  uint64_t is_disagreement = 0;
  WireText<504> error;
};

struct Guest {
  UniqueId unique_id;
  Arrival arrival;
  ConnectionPtr connection;
  bool may_retry = false;  // A root that many dial at once drops some before it admits them.
  std::promise<Members> result;
};

Coroutine<Members> attend(std::shared_ptr<Guest> guest, ConnectionPtr owner) {
  Connection& connection = *owner;
  const NetAddress place = guest->unique_id.place.parse();
  const std::string own_ip = guest->arrival.address.ip.str();
  const bool listens = co_await connection.connect(own_ip, place);
  if (!listens)
    throw Error("nothing listens there; a root info serves once, and only while its maker lives");
  const Greeting greeting{kRendezvousId};
  guest->may_retry = true;
  co_await connection.greet(guest->unique_id.secret, greeting);
  guest->may_retry = false;
  co_await connection.write(bytes_of(guest->arrival));
  Reply reply;
  co_await connection.read(writable_bytes_of(reply));
  if (!reply.error.str().empty()) {
    throw Failure(reply.is_disagreement != 0 ? Cause::Disagreement : Cause::Connect,
                  reply.error.str());
  }
  std::vector<WireAddress> addresses(guest->arrival.ranks);
  co_await connection.read(std::as_writable_bytes(std::span(addresses)));
  Members members;
  for (const WireAddress& address : addresses) members.push_back({address.parse()});
  co_return members;
}

Coroutine<> attend_and_report(std::shared_ptr<Guest> guest, ConnectionPtr connection) {
  try {
    Members members = co_await attend(guest, connection);
    guest->result.set_value(std::move(members));
  } catch (const Failure&) {
    guest->result.set_exception(std::current_exception());
  } catch (const std::exception& error) {
    guest->result.set_exception(std::make_exception_ptr(Failure(
        Cause::Connect, "rank {} could not join through the root at {}:{}: {}", guest->arrival.rank,
        guest->unique_id.place.ip.str(), guest->unique_id.place.port, error.what())));
  }
}

}  // namespace

/// The server's state, which lives on the endpoint's thread.
class Rendezvous::Meeting {
 public:
  Meeting(Endpoint& endpoint, double timeout_seconds)
      : endpoint_(endpoint), timeout_seconds_(timeout_seconds), ended_(endpoint.io()) {}

  bool is_over = false;
  bool have_met = false;
  std::atomic<double> needed_until = INFINITY;  ///< After a failure, latecomers are told its cause.
  std::atomic<int> guests = 0;                  ///< The ranks that are yet to be answered.

  static Coroutine<> host(std::shared_ptr<Meeting> self, ConnectionPtr connection) {
    ++self->guests;
    try {
      Arrival arrival;
      co_await connection->read(writable_bytes_of(arrival));
      arrival.address.parse();
      self->note(arrival);
      if (self->waiting_.empty()) spawn(self->endpoint_.io(), keep_time(self));
      if (!self->is_over) {
        Signal& own = self->waiting_.emplace_back(self->endpoint_.io());
        co_await own.wait();
      }
      const ConstBytes addresses = std::as_bytes(std::span(self->addresses_));
      co_await connection->write(bytes_of(self->reply_), addresses);
    } catch (const std::exception&) {
      connection->close();
    }
    --self->guests;
  }

 private:
  static Coroutine<> keep_time(std::shared_ptr<Meeting> self) {
    Deadline deadline(self->timeout_seconds_);
    while (!self->is_over && !deadline.has_passed())
      co_await self->ended_.wait(deadline.pause_seconds());
    if (self->is_over) co_return;
    constexpr size_t kShown = 16;
    const uint32_t ranks = self->arrived_.begin()->second.ranks;
    std::vector<uint32_t> missing;
    for (uint32_t rank = 0; rank < ranks && missing.size() < kShown; ++rank) {
      if (!self->arrived_.contains(rank)) missing.push_back(rank);
    }
    self->end(fmt::format("only {} of {} ranks came within {} s; among the missing: rank {}",
                          self->arrived_.size(), ranks, self->timeout_seconds_,
                          fmt::join(missing, ", ")));
  }

  void note(const Arrival& arrival) {
    if (have_met) throw Error("it came too late");
    if (is_over) return;
    const Arrival& first = arrived_.empty() ? arrival : arrived_.begin()->second;
    if (arrival.ranks != first.ranks || arrival.rank >= arrival.ranks) {
      return end(fmt::format("ranks disagree: rank {} expects {} ranks, and rank {} expects {}",
                             first.rank, first.ranks, arrival.rank, arrival.ranks),
                 /*is_disagreement=*/true);
    }
    if (!arrived_.emplace(arrival.rank, arrival).second) {
      return end(fmt::format("two members both claim to be rank {}", arrival.rank),
                 /*is_disagreement=*/true);
    }
    if (arrived_.size() < arrival.ranks) return;
    for (const auto& entry : arrived_) addresses_.push_back(entry.second.address);
    endpoint_.stop_listening();
    have_met = true;
    end("");
  }

  void end(const std::string& error, bool is_disagreement = false) {
    reply_.is_disagreement = is_disagreement ? 1 : 0;
    reply_.error = decltype(reply_.error)::of(error);
    is_over = true;
    needed_until = have_met ? 0 : now_seconds() + timeout_seconds_;
    ended_.notify();
    for (Signal& signal : waiting_) signal.notify();
  }

  Endpoint& endpoint_;
  double timeout_seconds_;
  std::map<uint32_t, Arrival> arrived_;
  std::list<Signal> waiting_;
  Signal ended_;
  Reply reply_;
  std::vector<WireAddress> addresses_;
};

Rendezvous::Rendezvous(const std::string& ip, double timeout_seconds, const Listening& rules)
    : unique_id_{.secret = random_token()} {
  Member place{{ip}};
  endpoint_ = listen(place, unique_id_.secret, rules);
  unique_id_.place = WireAddress::of(place.primary);
  endpoint_->call([&] {
    meeting_ = std::make_shared<Meeting>(*endpoint_, timeout_seconds);
    endpoint_->serve(kRendezvousId, [this](const ConnectionPtr& connection, const Greeting&) {
      spawn(endpoint_->io(), Meeting::host(meeting_, connection));
    });
  });
}

Rendezvous::~Rendezvous() {
  endpoint_->call([this] {
    endpoint_->forget(kRendezvousId);
    meeting_.reset();
  });
}

bool Rendezvous::is_over() const {
  return now_seconds() > meeting_->needed_until && meeting_->guests == 0;
}

Members join(Endpoint& endpoint, const UniqueId& unique_id, int rank, int ranks,
             const NetAddress& own, double timeout_seconds) {
  // A rank waits a little longer than the root, since only the root knows who is missing.
  Deadline deadline(timeout_seconds + 1);
  for (int attempts_left = 10;; --attempts_left) {
    const auto guest = std::make_shared<Guest>();
    guest->unique_id = unique_id;
    guest->arrival = {static_cast<uint32_t>(rank), static_cast<uint32_t>(ranks),
                      WireAddress::of(own)};
    std::future<Members> result = guest->result.get_future();
    endpoint.call([&] {
      guest->connection = std::make_shared<Connection>(endpoint.io());
      spawn(endpoint.io(), attend_and_report(guest, guest->connection));
    });
    const bool is_late = !deadline.wait_for(result);
    endpoint.call([&] { std::exchange(guest->connection, nullptr)->close(); });
    if (is_late || !guest->may_retry || attempts_left == 1) return result.get();
  }
}

}  // namespace braid::comm::tcp
