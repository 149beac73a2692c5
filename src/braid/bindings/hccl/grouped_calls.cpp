#include "braid/bindings/hccl/grouped_calls.h"

#include <utility>

namespace braid::hccl {

GroupedCalls& GroupedCalls::of_thread() {
  thread_local GroupedCalls calls;
  return calls;
}

void GroupedCalls::end() {
  if (!is_open()) throw InputError("this thread has not called HcclGroupStart");
  if (--depth_ > 0) return;
  // Batches that share a stream wait for one another, so all ranks must put them in one order.
  std::ranges::stable_sort(batches_, {}, [](const auto& entry) { return entry.first->name(); });
  for (const auto& entry : std::exchange(batches_, {}))
    calls_.emplace_back([entry] { queue(*entry.first, entry.second); });
  std::exception_ptr first;
  for (const std::function<void()>& call : std::exchange(calls_, {})) {
    try {
      call();
    } catch (const std::exception&) {
      if (!first) first = std::current_exception();
    }
  }
  if (first) std::rethrow_exception(first);
}

void GroupedCalls::add(const Communicator& communicator, aclrtStream stream,
                       HcclCommunicator::Operation collective) {
  if (!is_open()) return communicator->enqueue(stream, std::move(collective));
  Runtime::get().stream(stream, communicator->device());  // Refuses a bad handle now.
  calls_.emplace_back([=] { communicator->enqueue(stream, collective); });
}

void GroupedCalls::add(const Communicator& communicator, aclrtStream stream,
                       std::vector<comm::Message> messages) {
  // An empty message needs no partner.
  std::erase_if(messages, [](const comm::Message& message) { return message.count == 0; });
  if (!is_open()) return queue(*communicator, {{stream}, std::move(messages)});
  Runtime::get().stream(stream, communicator->device());
  const auto found =
      std::ranges::find(batches_, communicator, &decltype(batches_)::value_type::first);
  Batch& batch =
      (found != batches_.end() ? *found : batches_.emplace_back(communicator, Batch{})).second;
  if (std::ranges::count(batch.streams, stream) == 0) batch.streams.push_back(stream);
  batch.messages.insert(batch.messages.end(), messages.begin(), messages.end());
}

void GroupedCalls::create(HcclComm* handle, const std::function<Communicator()>& make) {
  const std::shared_future<Communicator> made =
      std::async(is_open() ? std::launch::async : std::launch::deferred,
                 [make, device = Runtime::current_device()] {
                   Runtime::current_device() = device;
                   return make();
                 });
  const auto store = [=] { *handle = HcclCommunicator::handles().add(made.get()); };
  is_open() ? void(calls_.emplace_back(store)) : store();
}

// The batch runs on its first stream, after the earlier work of the others, which then wait for it.
void GroupedCalls::queue(HcclCommunicator& communicator, const Batch& batch) {
  const auto stream = [&](aclrtStream handle) {
    return Runtime::get().stream(handle, communicator.device());
  };
  const auto follow = [&](aclrtStream later, aclrtStream earlier) {
    stream(later)->enqueue([mark = stream(earlier)->record()] { AclStream::wait_for(mark); },
                           &communicator);
  };
  const auto others = std::span(batch.streams).subspan(1);
  for (aclrtStream other : others) follow(batch.streams[0], other);
  communicator.enqueue(batch.streams[0], [messages = batch.messages](comm::Communicator& links) {
    links.send_receive(messages);
  });
  for (aclrtStream other : others) follow(other, batch.streams[0]);
}

}  // namespace braid::hccl
