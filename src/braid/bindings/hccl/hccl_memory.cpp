// HCCL's functions for registered memory.

#include "braid/bindings/hccl/arguments.h"

using namespace braid;
using namespace braid::hccl;

namespace {

using Books = HcclCommunicator::Books;

/// What a handle of HcclCommRegister or HcclCommSymWinRegister stands for.
struct Registration {
  HcclComm comm;
  void* start;
};

Handles<Registration>& registered_blocks() {
  static auto* const all = new Handles<Registration>("the registered memory");
  return *all;
}

Handles<Registration>& symmetric_windows() {
  static auto* const all = new Handles<Registration>("the symmetric window");
  return *all;
}

template <class Body>
void open_books(HcclComm comm, const Body& body) {
  const std::shared_ptr<HcclCommunicator> communicator = communicator_of(comm);
  const std::lock_guard lock(communicator->books.mutex);
  body(communicator->books);
}

template <class Body>
HcclResult with_books(const char* function, HcclComm comm, const Body& body) {
  return guarded(function, [&] { open_books(comm, body); });
}

void expect_registered_with(HcclComm comm, void* handle) {
  if (registered_blocks().at(handle)->comm != comm)
    throw InputError("the memory was registered with another communicator");
}

}  // namespace

HcclResult HcclCommSetMemoryRange(HcclComm comm, void* baseVirPtr, size_t size, size_t alignment,
                                  uint64_t flags) {
  return with_books(__func__, comm, [&](Books& books) {
    expect_value(alignment, 0, "alignment");
    if (flags > 1) throw HcclError(HCCL_E_NOT_SUPPORT, "flags is {}, not 0 or 1", flags);
    books.ranges.add(baseVirPtr, size);
  });
}

HcclResult HcclCommUnsetMemoryRange(HcclComm comm, void* baseVirPtr) {
  return with_books(__func__, comm, [&](Books& books) {
    if (books.active.overlaps(baseVirPtr, books.ranges.size_at(baseVirPtr)))
      throw InputError("the memory range at {} still has an active block", baseVirPtr);
    books.ranges.remove(baseVirPtr);
  });
}

HcclResult HcclCommActivateCommMemory(HcclComm comm, void* virPtr, size_t size, size_t offset,
                                      aclrtDrvMemHandle handle, uint64_t flags) {
  return with_books(__func__, comm, [&](Books& books) {
    expect_value(offset, 0, "offset");
    expect_value(flags, 0, "flags");
    if (const size_t bytes = Runtime::get().virtual_memory.blocks.at(handle)->bytes; size > bytes)
      throw InputError("{} bytes are more than the physical memory's {}", size, bytes);
    books.ranges.offset_of(virPtr, size);
    books.active.add(virPtr, size);
  });
}

HcclResult HcclCommDeactivateCommMemory(HcclComm comm, void* virPtr) {
  return with_books(__func__, comm, [&](Books& books) { books.active.remove(virPtr); });
}

HcclResult HcclCommRegister(HcclComm comm, void* addr, uint64_t size, void** handle,
                            uint32_t flag) {
  return with_books(__func__, comm, [&](Books& books) {
    void*& result = *not_null(handle, "handle");
    expect_value(flag, 0, "flag");
    books.registered.add(addr, size);
    result = registered_blocks().add(std::make_shared<Registration>(Registration{comm, addr}));
  });
}

HcclResult HcclCommDeregister(HcclComm comm, void* handle) {
  return with_books(__func__, comm, [&](Books& books) {
    expect_registered_with(comm, handle);
    books.registered.remove(registered_blocks().take(handle)->start);
  });
}

HcclResult HcclCommExchangeMem(HcclComm comm, void* handle, uint32_t* peerRanks,
                               uint32_t peerRankNum) {
  return guarded(__func__, [&] {
    read_ranks(peerRanks, peerRankNum, communicator_of(comm)->size());
    expect_registered_with(comm, handle);
  });
}

HcclResult HcclCommSymWinRegister(HcclComm comm, void* addr, uint64_t size,
                                  HcclCommSymWindow* winHandle, uint32_t flag) {
  return with_books(__func__, comm, [&](Books& books) {
    HcclCommSymWindow& result = *not_null(winHandle, "winHandle");
    expect_value(flag, 1, "flag");
    const double bytes =
        static_cast<double>(books.windows.total_bytes()) + static_cast<double>(size);
    if (bytes > 0x1p30 * static_cast<double>(books.most_window_gigabytes)) {
      throw InputError("the windows would exceed hcclSymWinMaxMemSizePerRank, which is {} GB",
                       books.most_window_gigabytes);
    }
    books.windows.add(addr, size);
    result = books.window_handles[addr] =
        symmetric_windows().add(std::make_shared<Registration>(Registration{comm, addr}));
  });
}

HcclResult HcclCommSymWinDeregister(HcclCommSymWindow winHandle) {
  return guarded(__func__, [&] {
    const std::shared_ptr<Registration> window = symmetric_windows().take(winHandle);
    open_books(window->comm, [&](Books& books) {
      books.windows.remove(window->start);
      books.window_handles.erase(window->start);
    });
  });
}

HcclResult HcclCommSymWinGet(HcclComm comm, void* ptr, size_t size, HcclCommSymWindow* winHandle,
                             size_t* offset) {
  return with_books(__func__, comm, [&](Books& books) {
    not_null(winHandle, "winHandle");
    *not_null(offset, "offset") = books.windows.offset_of(ptr, size);
    *winHandle = books.window_handles.at(static_cast<char*>(ptr) - *offset);
  });
}
