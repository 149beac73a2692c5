#include "braid/bindings/hccl/core/acl_stream.h"

#include "braid/base/units.h"

namespace braid::hccl {

void AclStream::enqueue(std::function<void()> work, const void* owner,
                        std::function<void()> if_skipped) {
  stream_.launch([this, work = std::move(work), owner, if_skipped = std::move(if_skipped)] {
    if (failure_ && stops_on_failure_) return if_skipped();
    try {
      work();
    } catch (const std::exception&) {
      if (failure_) return;
      failure_ = std::current_exception();
      failed_owner_ = owner;
    }
  });
}

void AclStream::clear_failure_of(const void* owner) {
  stream_.launch([this, owner] {
    if (failed_owner_ == owner) failure_ = nullptr;
  });
}

AclStream::Mark AclStream::record(bool clears) {
  const auto passed = std::make_shared<std::promise<Passage>>();
  Mark mark = passed->get_future().share();
  stream_.launch([this, passed, clears] {
    passed->set_value({now_seconds(), failure_});
    if (clears) failure_ = nullptr;
  });
  return mark;
}

void AclStream::wait_for(const Mark& mark) {
  if (mark.valid() && mark.get().failure) std::rethrow_exception(mark.get().failure);
}

AclEvent::~AclEvent() {
  for (Awaited& one : awaited_) one.promise.set_value({});
}

void AclEvent::record(AclStream& stream) {
  const std::lock_guard lock(mutex_);
  mark_ = stream.record();
  if (awaited_.empty()) return;
  awaited_.front().promise.set_value(mark_);
  if (awaited_.front().is_reset) mark_ = {};
  awaited_.pop_front();
}

void AclEvent::reset() {
  const std::lock_guard lock(mutex_);
  mark_ = {};
  if (!awaited_.empty()) awaited_.back().is_reset = true;
}

void AclEvent::make_wait(AclStream& stream) {
  const std::lock_guard lock(mutex_);
  if (mark_.valid() || !holds_streams_)
    return stream.enqueue([mark = mark_] { AclStream::wait_for(mark); });
  if (awaited_.empty() || awaited_.back().is_reset) awaited_.emplace_back();
  stream.enqueue([future = awaited_.back().future] { AclStream::wait_for(future.get()); });
}

AclStream::Mark AclEvent::mark() {
  const std::lock_guard lock(mutex_);
  return mark_;
}

}  // namespace braid::hccl
