#pragma once

#include <condition_variable>
#include <functional>
#include <future>
#include <list>
#include <map>
#include <thread>

#include "braid/comm/tcp/connection.h"
#include "braid/comm/topology/listening.h"

namespace braid::comm::tcp {

/// A rank's listeners, and all its socket work, which one thread at a time does. The endpoint's own
/// thread answers peers while the rank computes. Several transports can share an endpoint, each
/// under an id of its own.
class Endpoint {
 public:
  /// Gets each connection that has shown the secret, and keeps it or lets it close.
  using Handler = std::function<void(ConnectionPtr, const Greeting&)>;

  /// Listens on exactly the addresses of `own`, and fills in the ports that were 0.
  Endpoint(Member& own, const Token& secret, const Listening& rules);
  ~Endpoint();
  Endpoint(const Endpoint&) = delete;
  Endpoint& operator=(const Endpoint&) = delete;

  const Token& secret() const { return secret_; }
  asio::io_context& io() { return io_; }

  /// Handing work to another thread and back takes longer than a small message does. So a caller
  /// may do it in `run_until_ready`, while the endpoint's thread sleeps until a moment after.
  enum class Runner : bool { Thread, Caller };

  /// Adds to the endpoint's work. `call` waits for it.
  void post(std::function<void()> work, Runner runner = Runner::Thread);
  void call(const std::function<void()>& work);
  /// After a moment it returns anyway, and the endpoint's thread goes on.
  void run_until_ready(const std::future<void>& result) noexcept;

  /// Says that the next event is near. Waking a core that has gone idle takes longer than a message
  /// does, so for a moment the thread looks for work, yielding, instead of sleeping.
  void stay_alert();

  // The rest is for the endpoint's work alone.

  void serve(uint64_t transport_id, Handler handler) {
    handlers_[transport_id] = std::move(handler);
  }
  void forget(uint64_t transport_id) { handlers_.erase(transport_id); }
  void stop_listening();

 private:
  void work();
  void wake();
  void listen(NetAddress& address, const Listening& rules);
  Coroutine<> accept_all(asio::ip::tcp::acceptor& acceptor);
  Coroutine<> admit(ConnectionPtr connection);
  Coroutine<> close_if_slow(std::weak_ptr<Connection> connection);
  void warn_once(const std::string& message);

  Token secret_;
  std::optional<std::set<std::string>> white_list_;
  asio::io_context io_{1};
  std::list<asio::ip::tcp::acceptor> acceptors_;
  std::list<ConnectionPtr> unauthenticated_;  // Connections in their handshake, oldest first.
  std::map<uint64_t, Handler> handlers_;
  bool has_warned_ = false;
  std::atomic<double> alert_until_ = 0;
  std::mutex running_;  // Held by whoever does the work.
  std::atomic<double> asleep_until_ = 0;
  std::mutex sleeping_;
  std::condition_variable woken_;
  std::thread thread_;
};

}  // namespace braid::comm::tcp
