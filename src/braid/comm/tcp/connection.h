#pragma once

#include <utility>  // Boost 1.74's Asio needs this first.

// Boost 1.74 does not know that clang has standard coroutines.
#if defined(__clang__) && !defined(BOOST_ASIO_HAS_CO_AWAIT)
#define BOOST_ASIO_HAS_CO_AWAIT 1
#define BOOST_ASIO_HAS_STD_COROUTINE 1
#endif

#include <boost/asio/awaitable.hpp>
#include <boost/asio/io_context.hpp>
#include <boost/asio/ip/tcp.hpp>
#include <boost/asio/steady_timer.hpp>
#include <memory>

#include "braid/comm/tcp/frames.h"

// Sockets and waiting, for coroutines. All of it is one endpoint's work.

namespace braid::comm::tcp {

namespace asio = boost::asio;

template <class T = void>
using Coroutine = asio::awaitable<T>;

/// Runs a coroutine beside the others. The coroutine must catch what it throws.
void spawn(asio::io_context& io, Coroutine<> coroutine);

/// Lets coroutines wait for one another. They may wake early, and must look again.
class Signal {
 public:
  explicit Signal(asio::io_context& io) : timer_(io) {}

  Coroutine<> wait(double most_seconds = kNever);
  void notify() { timer_.cancel(); }

 private:
  asio::steady_timer timer_;
};

asio::ip::tcp::endpoint endpoint_of(const NetAddress& address);

/// A socket. Any failure throws, and after `close` no wait returns normally, not even one that had
/// succeeded: so a coroutine of an old connection never touches the state of a new connection.
class Connection {
 public:
  explicit Connection(asio::io_context& io) : socket_(io) {}

  Coroutine<> accept(asio::ip::tcp::acceptor& acceptor);
  /// Returns false if the host is there, and nothing listens.
  Coroutine<bool> connect(std::string from_ip, NetAddress to);

  /// The two sides of the handshake in frames.h.
  Coroutine<> greet(Token secret, Greeting greeting);
  Coroutine<Greeting> admit(Token secret);

  Coroutine<> read(Bytes bytes);
  Coroutine<size_t> read_some(Bytes bytes);
  Coroutine<> write(ConstBytes first, ConstBytes second = {});
  /// Writes without waiting, or closes the connection.
  void write_now(ConstBytes bytes);

  void close();
  bool is_closed() const { return is_closed_; }
  bool has_greeted() const { return has_greeted_; }
  std::string peer_ip() const;

 private:
  void set_options();
  void check_open() const;

  asio::ip::tcp::socket socket_;
  bool is_closed_ = false;
  bool has_greeted_ = false;
};

using ConnectionPtr = std::shared_ptr<Connection>;

}  // namespace braid::comm::tcp
