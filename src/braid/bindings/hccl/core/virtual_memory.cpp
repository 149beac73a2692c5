#include "braid/bindings/hccl/core/virtual_memory.h"

#include <sys/mman.h>
#include <unistd.h>

#include <cstring>

#include "braid/base/file.h"

namespace braid::hccl {
namespace {

constexpr int kOnlyAddresses = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;

size_t in_granules(size_t bytes) {
  constexpr size_t kGranule = VirtualMemory::kGranularity;
  if (bytes == 0 || bytes > SIZE_MAX / 2) throw InputError("the size cannot be {}", bytes);
  return (bytes + kGranule - 1) / kGranule * kGranule;
}

void* checked_mmap(void* start, size_t bytes, int access, int flags, int descriptor = -1) {
  void* result = ::mmap(start, bytes, access, flags, descriptor, 0);
  if (result == MAP_FAILED)
    throw HcclError(HCCL_E_MEMORY, "cannot map {} bytes: {}", bytes, std::strerror(errno));
  return result;
}

}  // namespace

VirtualMemory::Block::Block(size_t size) : bytes(in_granules(size)), descriptor(-1) {
  if (bytes > host_memory().first)
    throw HcclError(HCCL_E_OOM, "{} bytes are more than the host has free", bytes);
  descriptor = ::memfd_create("aclrtMallocPhysical", MFD_CLOEXEC);
  if (descriptor >= 0 && ::ftruncate(descriptor, static_cast<off_t>(bytes)) == 0) return;
  const std::string reason = std::strerror(errno);
  ::close(descriptor);
  throw HcclError(HCCL_E_OOM, "cannot get {} bytes: {}", bytes, reason);
}

VirtualMemory::Block::~Block() { ::close(descriptor); }

// The start is a multiple of the granularity.
void* VirtualMemory::reserve(size_t bytes) {
  bytes = in_granules(bytes);
  char* wide =
      static_cast<char*>(checked_mmap(nullptr, bytes + kGranularity, PROT_NONE, kOnlyAddresses));
  const size_t before = -reinterpret_cast<uintptr_t>(wide) % kGranularity;
  if (before > 0) ::munmap(wide, before);
  ::munmap(wide + before + bytes, kGranularity - before);
  const std::lock_guard lock(mutex_);
  reserved_.add(wide + before, bytes);
  return wide + before;
}

void VirtualMemory::release(void* start) {
  const std::lock_guard lock(mutex_);
  if (mapped_.overlaps(start, reserved_.size_at(start)))
    throw InputError("the reservation at {} still has a mapping", start);
  ::munmap(start, reserved_.remove(start));
}

void VirtualMemory::map(void* start, size_t bytes, void* block) {
  const std::shared_ptr<Block> physical = blocks.at(block);
  bytes = in_granules(bytes);
  if (bytes > physical->bytes)
    throw InputError("{} bytes are more than the physical memory's {}", bytes, physical->bytes);
  const std::lock_guard lock(mutex_);
  if (reserved_.offset_of(start, bytes) % kGranularity != 0)
    throw InputError("{} is no multiple of the granularity", start);
  if (mapped_.overlaps(start, bytes)) throw InputError("the memory at {} is mapped already", start);
  checked_mmap(start, bytes, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED, physical->descriptor);
  mapped_.add(start, bytes);
}

void VirtualMemory::unmap(void* start) {
  const std::lock_guard lock(mutex_);
  checked_mmap(start, mapped_.remove(start), PROT_NONE, kOnlyAddresses | MAP_FIXED);
}

std::pair<size_t, size_t> host_memory() {
  const std::string text = read_file("/proc/meminfo");
  const auto bytes_of = [&](const std::string& label) {
    return std::stoull(text.substr(text.find(label) + label.size())) << 10U;
  };
  return {bytes_of("MemAvailable:"), bytes_of("MemTotal:")};
}

}  // namespace braid::hccl
