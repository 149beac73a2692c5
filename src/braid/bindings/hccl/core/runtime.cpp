#include "braid/bindings/hccl/core/runtime.h"

#include "braid/base/text.h"
#include "braid/device/pointer.h"

namespace braid::hccl {

Runtime& Runtime::get() {
  static auto* const runtime = new Runtime;
  return *runtime;
}

int Runtime::device_count() {
  constexpr int kMost = 4096;
  const std::string given = environment("BRAID_DEVICE_COUNT");
  const int64_t count = given.empty() ? 8 : parse_integer(given).value_or(0);
  if (count < 1 || count > kMost)
    throw InputError("BRAID_DEVICE_COUNT={}: expected 1 to {}", given, kMost);
  return static_cast<int>(count);
}

int Runtime::checked_device(int device) {
  if (device >= 0 && device < device_count()) return device;
  throw InputError("there is no device {}, only 0 to {}; BRAID_DEVICE_COUNT sets their number",
                   device, device_count() - 1);
}

int& Runtime::current_device() {
  thread_local int device = 0;
  return device;
}

void*& Runtime::current_context() {
  thread_local void* context = nullptr;
  return context;
}

void* Runtime::default_context(int device) {
  const std::lock_guard lock(mutex_);
  void*& context = default_contexts_[device];
  if (context == nullptr) context = contexts.add(std::make_shared<Context>(Context{device, true}));
  return context;
}

void* Runtime::allocate(const char* name, size_t bytes) {
  const std::lock_guard lock(mutex_);
  try {
    return pointer(pool_.allocate(name, static_cast<int64_t>(std::min<size_t>(bytes, INT64_MAX)),
                                  Pool::Lifetime::Transient));
  } catch (const Error& error) {
    throw HcclError(HCCL_E_MEMORY, error.what());
  }
}

void Runtime::free(void* block) {
  constexpr int64_t kMostIdleBytes = int64_t{256} << 20;
  std::vector<EventPtr> users;
  for (const auto& entry : streams.all()) users.push_back(entry.second->idle());
  const std::lock_guard lock(mutex_);
  pool_.free(address_of(not_null(block, "the block")), std::move(users));
  if (pool_.current().reserved - pool_.current().allocated > kMostIdleBytes) pool_.release();
}

void Runtime::release_memory() {
  const std::lock_guard lock(mutex_);
  pool_.release();
}

std::shared_ptr<AclStream> Runtime::stream(void* handle, int device) {
  if (handle != nullptr) return streams.at(handle);
  const std::lock_guard lock(mutex_);
  void*& standard = default_streams_[device];
  if (standard == nullptr) standard = streams.add(std::make_shared<AclStream>(device));
  return streams.at(standard);
}

void Runtime::synchronize(int device) {
  std::exception_ptr first;
  for (const auto& entry : streams.all()) {
    try {
      if (entry.second->device() == device) entry.second->synchronize();
    } catch (const std::exception&) {
      if (!first) first = std::current_exception();
    }
  }
  if (first) std::rethrow_exception(first);
}

}  // namespace braid::hccl
