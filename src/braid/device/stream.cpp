#include "braid/device/stream.h"

#include <memory>
#include <utility>

#include "braid/base/units.h"

namespace braid {

Stream::Stream() : thread_([this] { serve(); }) {}

Stream::~Stream() {
  push(nullptr);
  thread_.join();
}

void Stream::enqueue(std::function<void()> task) {
  push([this, task = std::move(task)] {
    if (failure_) return;
    try {
      task();
    } catch (...) {
      failure_ = std::current_exception();
    }
  });
}

Event Stream::record() {
  auto reached = std::make_shared<std::promise<void>>();
  Event event = reached->get_future().share();
  push([this, reached] { failure_ ? reached->set_exception(failure_) : reached->set_value(); });
  return event;
}

void Stream::wait(Event event) {
  enqueue([this, event = std::move(event)] {
    const double start = now_seconds();
    event.get();
    waited_seconds_ += now_seconds() - start;
  });
}

void Stream::call(const std::function<void()>& task) {
  std::packaged_task<void()> packaged(task);
  enqueue(std::ref(packaged));
  synchronize();
  packaged.get_future().get();
}

void Stream::push(std::function<void()> entry) {
  {
    const std::lock_guard lock(mutex_);
    queue_.push_back(std::move(entry));
  }
  filled_.notify_one();
}

void Stream::serve() {
  for (;;) {
    std::unique_lock lock(mutex_);
    filled_.wait(lock, [this] { return !queue_.empty(); });
    const std::function<void()> entry = std::move(queue_.front());
    queue_.pop_front();
    lock.unlock();
    if (!entry) return;
    entry();
  }
}

}  // namespace braid
