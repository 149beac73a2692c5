// ACL's functions for memory.

#include <cstring>

#include "braid/bindings/hccl/acl_call.h"

using namespace braid;
using namespace braid::hccl;

namespace {

void check_room(void* to, size_t room, size_t count) {
  if (count > room) throw InputError("{} bytes do not fit into {}", count, room);
  if (count > 0) not_null(to, "the destination");
}

/// Checks a copy, and returns it.
std::function<void()> copy(void* to, size_t room, const void* from, size_t count) {
  check_room(to, room, count);
  if (count == 0) return [] {};
  not_null(from, "the source");
  return [=] { std::memmove(to, from, count); };
}

aclError allocate(const char* function, void** block, size_t size) {
  return call(function, [&](Runtime& runtime) {
    void*& result = *not_null(block, "the place for the address");
    result = runtime.allocate(function, size);
  });
}

/// Checks a fill, and returns it.
std::function<void()> fill(void* to, size_t room, int32_t value, size_t count) {
  check_room(to, room, count);
  if (count == 0) return [] {};
  return [=] { std::memset(to, value, count); };
}

void check_kind(aclrtMemAttr attr) {
  if (static_cast<unsigned>(attr) > ACL_HBM_MEM_P2P_HUGE1G)
    throw InputError("{} is no kind of memory", static_cast<int>(attr));
}

void check_properties(const aclrtPhysicalMemProp* prop) {
  expect_value(not_null(prop, "prop")->handleType, ACL_MEM_HANDLE_TYPE_NONE, "handleType");
  expect_value(prop->allocationType, ACL_MEM_ALLOCATION_TYPE_PINNED, "allocationType");
  check_kind(prop->memAttr);
  if (prop->location.type == ACL_MEM_LOCATION_TYPE_DEVICE)
    Runtime::checked_device(static_cast<int>(prop->location.id));
}

}  // namespace

aclError aclrtMalloc(void** devPtr, size_t size, aclrtMemMallocPolicy /*policy*/) {
  return allocate(__func__, devPtr, size);
}

aclError aclrtMallocHost(void** hostPtr, size_t size) { return allocate(__func__, hostPtr, size); }

aclError aclrtFree(void* devPtr) {
  return call(__func__, [&](Runtime& runtime) { runtime.free(devPtr); });
}

aclError aclrtFreeHost(void* hostPtr) {
  return call(__func__, [&](Runtime& runtime) { runtime.free(hostPtr); });
}

aclError aclrtMemcpy(void* dst, size_t destMax, const void* src, size_t count,
                     aclrtMemcpyKind /*kind*/) {
  return call(__func__, [&](Runtime&) { copy(dst, destMax, src, count)(); });
}

aclError aclrtMemcpyAsync(void* dst, size_t destMax, const void* src, size_t count,
                          aclrtMemcpyKind /*kind*/, aclrtStream stream) {
  return call(__func__,
              [&](Runtime&) { stream_of(stream)->enqueue(copy(dst, destMax, src, count)); });
}

aclError aclrtMemset(void* devPtr, size_t maxCount, int32_t value, size_t count) {
  return call(__func__, [&](Runtime&) { fill(devPtr, maxCount, value, count)(); });
}

aclError aclrtMemsetAsync(void* devPtr, size_t maxCount, int32_t value, size_t count,
                          aclrtStream stream) {
  return call(__func__,
              [&](Runtime&) { stream_of(stream)->enqueue(fill(devPtr, maxCount, value, count)); });
}

aclError aclrtGetMemInfo(aclrtMemAttr attr, size_t* free, size_t* total) {
  return call(__func__, [&](Runtime&) {
    check_kind(attr);
    std::tie(*not_null(free, "free"), *not_null(total, "total")) = host_memory();
  });
}

aclError aclrtMemGetAllocationGranularity(aclrtPhysicalMemProp* prop,
                                          aclrtMemGranularityOptions /*option*/,
                                          size_t* granularity) {
  return call(__func__, [&](Runtime&) {
    check_properties(prop);
    *not_null(granularity, "granularity") = VirtualMemory::kGranularity;
  });
}

aclError aclrtReserveMemAddress(void** virPtr, size_t size, size_t alignment, void* expectPtr,
                                uint64_t flags) {
  return call(__func__, [&](Runtime& runtime) {
    void*& result = *not_null(virPtr, "virPtr");
    expect_value(alignment, 0, "alignment");
    expect_value(reinterpret_cast<uintptr_t>(expectPtr), 0, "expectPtr");
    if (flags > 1) throw InputError("flags is {}, not 0 or 1", flags);
    result = runtime.virtual_memory.reserve(size);
  });
}

aclError aclrtReleaseMemAddress(void* virPtr) {
  return call(__func__, [&](Runtime& runtime) { runtime.virtual_memory.release(virPtr); });
}

aclError aclrtMallocPhysical(aclrtDrvMemHandle* handle, size_t size,
                             const aclrtPhysicalMemProp* prop, uint64_t flags) {
  return call(__func__, [&](Runtime& runtime) {
    aclrtDrvMemHandle& result = *not_null(handle, "handle");
    check_properties(prop);
    expect_value(flags, 0, "flags");
    result = runtime.virtual_memory.blocks.add(std::make_shared<VirtualMemory::Block>(size));
  });
}

aclError aclrtFreePhysical(aclrtDrvMemHandle handle) {
  return call(__func__, [&](Runtime& runtime) { runtime.virtual_memory.blocks.take(handle); });
}

aclError aclrtMapMem(void* virPtr, size_t size, size_t offset, aclrtDrvMemHandle handle,
                     uint64_t flags) {
  return call(__func__, [&](Runtime& runtime) {
    expect_value(offset, 0, "offset");
    expect_value(flags, 0, "flags");
    runtime.virtual_memory.map(virPtr, size, handle);
  });
}

aclError aclrtUnmapMem(void* virPtr) {
  return call(__func__, [&](Runtime& runtime) { runtime.virtual_memory.unmap(virPtr); });
}
