#pragma once

#include "braid/bindings/hccl/core/acl_stream.h"
#include "braid/bindings/hccl/core/handles.h"
#include "braid/bindings/hccl/core/virtual_memory.h"
#include "braid/device/host_device.h"
#include "braid/device/pool.h"

namespace braid::hccl {

/// The ACL runtime's state. ACL's interface implies one for the whole process.
class Runtime {
 public:
  /// The runtime is never destroyed, so that a program may end with work still queued.
  static Runtime& get();

  /// BRAID_DEVICE_COUNT, or 8.
  static int device_count();
  static int checked_device(int device);
  /// The calling thread's device.
  static int& current_device();
  /// The calling thread's context, or null for the default one of its device.
  static void*& current_context();

  struct Context {
    int device = 0;
    bool is_default = false;
  };
  void* default_context(int device);

  void* allocate(const char* name, size_t bytes);
  /// The block is used again only after the work that all streams hold now.
  void free(void* block);
  void release_memory();

  /// The stream of a handle; for null, the default stream of `device`.
  std::shared_ptr<AclStream> stream(void* handle, int device);
  void synchronize(int device);

  Handles<AclStream> streams{"the stream"};
  Handles<AclEvent> events{"the event"};
  Handles<Context> contexts{"the context"};
  VirtualMemory virtual_memory;

 private:
  std::mutex mutex_;
  HostDevice device_;
  Pool pool_{device_};
  std::map<int, void*> default_streams_, default_contexts_;
};

}  // namespace braid::hccl
