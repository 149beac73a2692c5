#include "braid/comm/tcp/endpoint.h"

#include <fcntl.h>

#include <boost/asio/executor_work_guard.hpp>
#include <boost/asio/post.hpp>
#include <future>
#include <utility>

#include "braid/base/deadline.h"
#include "braid/base/log.h"
#include "braid/comm/failure.h"

namespace braid::comm::tcp {
namespace {

// Connections that say nothing must not use up the process's descriptors.
constexpr size_t kMostUnauthenticated = 256;
constexpr double kHandshakeSeconds = 10;

constexpr double kAlertSeconds = 2e-3;
constexpr double kSleepSeconds = 1e-3;

}  // namespace

Endpoint::Endpoint(Member& own, const Token& secret, const Listening& rules)
    : secret_(secret), white_list_(rules.white_list) {
  listen(own.primary, rules);
  if (own.has_backup()) listen(own.backup, rules);
  for (auto& acceptor : acceptors_) spawn(io_, accept_all(acceptor));
  thread_ = std::thread([this, working = asio::make_work_guard(io_)] { work(); });
}

void Endpoint::work() {
  while (!io_.stopped()) {
    if (std::unique_lock lock(sleeping_); now_seconds() < asleep_until_) {
      woken_.wait_for(lock, std::chrono::duration<double>(kSleepSeconds));
      continue;
    }
    std::unique_lock lock(running_);
    if ((now_seconds() < alert_until_ ? io_.poll() : io_.run_one()) > 0) continue;
    lock.unlock();
    std::this_thread::yield();
  }
}

void Endpoint::wake() {
  const std::lock_guard lock(sleeping_);
  asleep_until_ = 0;
  woken_.notify_one();
}

Endpoint::~Endpoint() {
  io_.stop();
  thread_.join();
}

void Endpoint::post(std::function<void()> work, Runner runner) {
  stay_alert();
  if (runner == Runner::Caller) asleep_until_ = now_seconds() + kSleepSeconds;
  asio::post(io_, std::move(work));
  if (runner == Runner::Thread) wake();
}

void Endpoint::run_until_ready(const std::future<void>& result) noexcept {
  const double end = now_seconds() + kAlertSeconds;
  while (result.wait_for(std::chrono::seconds(0)) != std::future_status::ready) {
    const double now = now_seconds();
    if (now > end) return wake();
    asleep_until_ = now + kSleepSeconds;
    if (const std::unique_lock lock(running_, std::try_to_lock); lock && io_.poll() > 0) continue;
    std::this_thread::yield();
  }
}

void Endpoint::stay_alert() { alert_until_ = now_seconds() + kAlertSeconds; }

void Endpoint::call(const std::function<void()>& work) {
  const auto task = std::make_shared<std::packaged_task<void()>>(work);
  std::future<void> done = task->get_future();
  post([task] { (*task)(); });
  done.get();
}

void Endpoint::stop_listening() {
  for (auto& acceptor : acceptors_) acceptor.close();
}

void Endpoint::listen(NetAddress& address, const Listening& rules) {
  namespace errc = boost::system::errc;
  if (white_list_ && !white_list_->contains(address.ip))
    throw InputError("this rank's address, {}, is not in HCCL_WHITELIST_FILE", address.ip);
  const bool chooses = address.port == 0 && !rules.ports.empty();
  for (const uint16_t port : chooses ? rules.ports : std::vector{address.port}) {
    try {
      address.port = port;
      auto& acceptor = acceptors_.emplace_back(io_, endpoint_of(address));
      ::fcntl(acceptor.native_handle(), F_SETFD, FD_CLOEXEC);
      address.port = acceptor.local_endpoint().port();
      return;
    } catch (const boost::system::system_error& error) {
      if (chooses && error.code() == errc::address_in_use) continue;
      const bool is_foreign = error.code() == errc::address_not_available;
      throw Failure(Cause::Connect, "cannot listen on {}: {}", address.text(),
                    is_foreign ? "this host has no such address" : error.code().message());
    }
  }
  throw Failure(
      Cause::Connect,
      "cannot listen on {}: every port of {} is taken; each rank needs one, and so does a "
      "root info",
      address.ip, rules.ports_origin);
}

Coroutine<> Endpoint::accept_all(asio::ip::tcp::acceptor& acceptor) {
  Signal pause(io_);
  while (acceptor.is_open()) {
    const auto connection = std::make_shared<Connection>(io_);
    try {
      co_await connection->accept(acceptor);
      spawn(io_, admit(connection));
      continue;
    } catch (const boost::system::system_error& error) {
      if (error.code() == asio::error::no_descriptors) {
        warn_once("cannot accept a connection: too many open files; raise ulimit -n");
      }
    }
    co_await pause.wait(0.05);
  }
}

Coroutine<> Endpoint::admit(ConnectionPtr connection) {
  if (white_list_ && !white_list_->contains(connection->peer_ip())) {
    co_return warn_once(fmt::format(
        "dropped a connection from {}: it is not in HCCL_WHITELIST_FILE", connection->peer_ip()));
  }
  if (unauthenticated_.size() >= kMostUnauthenticated) {
    unauthenticated_.front()->close();
    unauthenticated_.pop_front();
  }
  unauthenticated_.push_back(connection);
  spawn(io_, close_if_slow(connection));
  try {
    const Greeting greeting = co_await connection->admit(secret_);
    // A transport that does not exist here yet will be dialled again.
    const auto found = handlers_.find(greeting.transport_id);
    if (found != handlers_.end()) found->second(connection, greeting);
  } catch (const ProtocolError& error) {
    warn_once(fmt::format("dropped a connection from {}: {}", connection->peer_ip(), error.what()));
  } catch (const std::exception&) {
    connection->close();
  }
  unauthenticated_.remove(connection);
}

Coroutine<> Endpoint::close_if_slow(std::weak_ptr<Connection> connection) {
  Signal pause(io_);
  Deadline deadline(kHandshakeSeconds);
  while (std::count(unauthenticated_.begin(), unauthenticated_.end(), connection.lock()) > 0) {
    if (deadline.has_passed()) co_return connection.lock()->close();
    co_await pause.wait(Deadline::kLookSeconds);
  }
}

void Endpoint::warn_once(const std::string& message) {
  if (!std::exchange(has_warned_, true)) log_warning(message);
}

}  // namespace braid::comm::tcp
