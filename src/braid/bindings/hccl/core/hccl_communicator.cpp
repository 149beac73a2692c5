#include "braid/bindings/hccl/core/hccl_communicator.h"

#include <numeric>
#include <utility>

#include "braid/base/log.h"
#include "braid/base/random.h"
#include "braid/comm/collectives/host.h"
#include "braid/comm/topology/hccl_variables.h"

namespace braid::hccl {

using comm::Cause;
using comm::Failure;

struct HcclCommunicator::Links {
  comm::tcp::TcpTransport& transport;
  comm::Communicator communicator;
  std::atomic<bool> is_closed = false;

  Links(std::unique_ptr<comm::tcp::TcpTransport> made, int64_t staging_bytes)
      : transport(*made), communicator(std::move(made), staging_bytes) {}

  void check() const {
    if (const std::optional<Failure> failure = transport.failure()) throw Failure(*failure);
  }

  void close(const Failure& failure) {
    transport.close(failure);
    is_closed = true;
  }

  /// A failure closes the links, which passes it on to every rank that would wait for this one.
  void run(const Operation& operation) {
    if (is_closed) check();
    try {
      operation(communicator);
    } catch (const Failure& failure) {
      close(failure);
      throw;
    } catch (const std::exception& error) {
      close({Cause::PeerLeft, "rank {} failed: {}", transport.rank(), error.what()});
      throw;
    }
  }
};

HcclCommunicator::HcclCommunicator(Place place, const CommConfig& config)
    : place_(std::move(place)), is_world_(place_.world_ranks.empty()), name_(config.name) {
  books.most_window_gigabytes = config.most_window_gigabytes;
  if (is_world_) {
    place_.world_ranks.resize(size());
    std::iota(place_.world_ranks.begin(), place_.world_ranks.end(), 0);
  }
  if (name_.empty()) {
    name_ = fmt::format("braid-{:016x}",
                        hash(place_.plan.transport_id, place_.plan.members[0].primary.text()));
  }
  staging_bytes_ = config.staging_bytes.value_or(comm::staging_bytes(place_.world_ranks));
  links_ = connect();
}

Handles<HcclCommunicator>& HcclCommunicator::handles() {
  static auto* const communicators = new Handles<HcclCommunicator>("the communicator");
  return *communicators;
}

HcclComm HcclCommunicator::find(const std::function<bool(const HcclCommunicator&)>& fits) {
  std::vector<HcclComm> elsewhere;
  for (const auto& [handle, communicator] : handles().all()) {
    if (!fits(*communicator)) continue;
    if (communicator->device() == Runtime::current_device()) return handle;
    elsewhere.push_back(handle);
  }
  return elsewhere.size() == 1 ? elsewhere.front() : nullptr;
}

std::shared_ptr<HcclCommunicator::Links> HcclCommunicator::connect() {
  comm::tcp::TransportPlan plan = place_.plan;
  plan.all_have_listened |= connections_ > 0;
  plan.transport_id = hash(plan.transport_id, connections_++);
  auto transport = std::make_unique<comm::tcp::TcpTransport>(place_.endpoint, std::move(plan));
  transport->order(orders_);
  return std::make_shared<Links>(std::move(transport), staging_bytes_);
}

std::shared_ptr<HcclCommunicator::Links> HcclCommunicator::links() {
  const std::lock_guard lock(mutex_);
  return links_;
}

void HcclCommunicator::await_links() { links()->transport.await_links(); }

void HcclCommunicator::enqueue(void* handle, Operation operation) {
  const std::shared_ptr<AclStream> stream = Runtime::get().stream(handle, place_.device);
  const std::lock_guard lock(mutex_);
  if (links_->is_closed) links_->check();
  stream->enqueue(
      [links = links_, before = last_operation_, operation = std::move(operation)] {
        if (before.valid()) before.wait();
        links->run(operation);
      },
      this,
      // Else the peers would take this rank's next operation for the one that it has skipped.
      [links = links_] {
        links->close({Cause::PeerLeft, "the stream of rank {} has stopped at a failure",
                      links->transport.rank()});
      });
  last_operation_ = stream->record();
}

void HcclCommunicator::finish() {
  std::unique_lock lock(mutex_);
  const AclStream::Mark last = last_operation_;
  lock.unlock();
  if (last.valid()) last.wait();
}

void HcclCommunicator::check() { links()->check(); }

void HcclCommunicator::suspend() {
  links()->close({Cause::Suspended, "rank {} has suspended the communicator", rank()});
}

void HcclCommunicator::resume() {
  std::shared_ptr<Links> old;  // The old links close outside the lock.
  const std::lock_guard lock(mutex_);
  old = std::exchange(links_, connect());
  if (!old->is_closed) return;
  for (const auto& entry : Runtime::get().streams.all()) entry.second->clear_failure_of(this);
}

void HcclCommunicator::set_nics(const std::vector<comm::tcp::NicOrder>& orders) {
  std::string text;
  for (const auto& order : orders) {
    if (order.nic != orders[0].nic) {
      throw InputError("rank {} is sent to the {} NIC and rank {} to the {}, but they share a link",
                       orders[0].rank, name_of(orders[0].nic), order.rank, name_of(order.nic));
    }
    text += fmt::format("{}rank {} to the {}", text.empty() ? "" : ", ", order.rank,
                        name_of(order.nic));
  }
  const comm::Members& members = place_.plan.members;
  if (size() == 1 ||
      std::none_of(members.begin(), members.end(), std::mem_fn(&comm::Member::has_backup))) {
    return log_warning(
        "no link has a backup NIC, so none moves; a rank table can give backup_device_ip");
  }
  finish();
  links()->run([&](comm::Communicator& communicator) {
    // Moving first lets the check pass even where the NIC that is being left is dead.
    links()->transport.order(orders);
    const std::vector<std::string> all = comm::all_gather(communicator, text);
    for (size_t other = 1; other < all.size(); ++other) {
      if (all[other] == all[0]) continue;
      throw Failure(Cause::Disagreement, "ranks disagree: rank 0 moves [{}], and rank {} [{}]",
                    all[0], other, all[other]);
    }
  });
  const std::lock_guard lock(mutex_);
  for (const auto& order : orders) {
    std::erase_if(orders_, [&](const auto& older) { return older.rank == order.rank; });
    orders_.push_back(order);
  }
}

std::shared_ptr<HcclCommunicator> HcclCommunicator::split(const std::vector<int>& ranks,
                                                          uint64_t id, const CommConfig& config) {
  Place place = place_;
  place.plan.all_have_listened = true;
  if (config.timeout_seconds || !config.retry_levels.empty() || !config.retry_parameters.empty())
    config.steer(place.plan);
  place.plan.members.clear();
  place.world_ranks.clear();
  uint64_t key = hash(~place_.plan.transport_id, id);
  for (const int member : ranks) {
    if (member == rank()) place.plan.rank = static_cast<int>(place.world_ranks.size());
    place.plan.members.push_back(place_.plan.members[member]);
    place.world_ranks.push_back(place_.world_ranks[member]);
    key = hash(key, member);
  }
  key = hash(key, config.name);
  const std::lock_guard lock(mutex_);
  place.plan.transport_id = hash(key, splits_[key]);
  auto made = std::make_shared<HcclCommunicator>(std::move(place), config);
  ++splits_[key];  // A call that fails must not count, since it may fail on this rank alone.
  return made;
}

}  // namespace braid::hccl
