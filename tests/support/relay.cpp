#include "support/relay.h"

#include <arpa/inet.h>
#include <netinet/tcp.h>
#include <unistd.h>

#include "support/checks.h"

namespace braid::test {
namespace {

sockaddr_in socket_address(const comm::NetAddress& address) {
  if (!address.ip.starts_with("127.")) throw Error("{} is not on loopback", address.ip);
  return {AF_INET, htons(address.port), {::inet_addr(address.ip.c_str())}};
}

}  // namespace

// A refused connection reads as one that was hung up.
Socket::Socket(const comm::NetAddress& to) : Socket(::socket(AF_INET, SOCK_STREAM, 0)) {
  const sockaddr_in address = socket_address(to);
  if (::connect(descriptor_, reinterpret_cast<const sockaddr*>(&address), sizeof(address)) != 0)
    shut_down();
}

Socket::~Socket() { ::close(descriptor_); }

bool Socket::write(std::string_view bytes) const {
  const int on = 1;
  ::setsockopt(descriptor_, IPPROTO_TCP, TCP_NODELAY, &on, sizeof(on));
  return ::send(descriptor_, bytes.data(), bytes.size(), MSG_NOSIGNAL) == std::ssize(bytes);
}

std::string Socket::read() const {
  std::string bytes(16384, '\0');
  bytes.resize(std::max<ssize_t>(0, ::recv(descriptor_, bytes.data(), bytes.size(), 0)));
  return bytes;
}

void Socket::shut_down() const { ::shutdown(descriptor_, SHUT_RDWR); }

Relay::Relay(comm::NetAddress target)
    : target_(std::move(target)),
      address_{target_.ip},
      listener_(::socket(AF_INET, SOCK_STREAM, 0)) {
  sockaddr_in own = socket_address(address_);
  socklen_t size = sizeof(own);
  auto* raw = reinterpret_cast<sockaddr*>(&own);
  if (::bind(listener_.descriptor(), raw, size) != 0 || ::listen(listener_.descriptor(), 64) != 0 ||
      ::getsockname(listener_.descriptor(), raw, &size) != 0) {
    throw Error("the relay cannot listen");
  }
  address_.port = ntohs(own.sin_port);
  acceptor_ = std::jthread([this] {
    for (int accepted = 0; (accepted = ::accept(listener_.descriptor(), nullptr, nullptr)) >= 0;) {
      const Socket& near = sockets_.emplace_back(accepted);
      const Socket& far = sockets_.emplace_back(target_);
      pumps_.emplace_back(&Relay::pump, this, std::cref(near), std::cref(far), pumps_.size());
      pumps_.emplace_back(&Relay::pump, this, std::cref(far), std::cref(near), pumps_.size());
    }
  });
}

Relay::~Relay() {
  is_stopping_ = true;
  listener_.shut_down();
  acceptor_.join();
  for (const Socket& socket : sockets_) socket.shut_down();
}

void Relay::pump(const Socket& from, const Socket& to, uint64_t seed) {
  int64_t left =
      bytes_per_connection > 0 ? Draws(seed).between(1, 2 * bytes_per_connection) : INT64_MAX;
  for (bool is_open = true; is_open && left > 0;) {
    const std::string bytes = from.read().substr(0, left);
    while (bytes_until_silence <= 0 && !is_stopping_)
      std::this_thread::sleep_for(std::chrono::milliseconds(2));
    bytes_until_silence -= std::ssize(bytes);
    left -= std::ssize(bytes);
    is_open = !bytes.empty() && to.write(bytes);
  }
  from.shut_down();
  to.shut_down();
}

}  // namespace braid::test
