#pragma once

#include <acl/acl.h>

#include "braid/bindings/hccl/core/runtime.h"

namespace braid::hccl {

inline aclError report_for_acl(const char* function, const std::exception& error) {
  const HcclResult code = report(function, error);
  if (code == HCCL_E_MEMORY) return ACL_ERROR_BAD_ALLOC;
  if (code == HCCL_E_OOM) return ACL_ERROR_RT_MEMORY_ALLOCATION;
  if (code == HCCL_E_NOT_SUPPORT) return ACL_ERROR_FEATURE_UNSUPPORTED;
  if (code == HCCL_E_AGAIN) return ACL_ERROR_RT_STREAM_SYNC_TIMEOUT;
  const bool is_bad = code == HCCL_E_PTR || dynamic_cast<const InputError*>(&error) != nullptr;
  return is_bad ? ACL_ERROR_INVALID_PARAM : ACL_ERROR_FAILURE;
}

/// Runs the body of one of ACL's functions, which takes the Runtime.
template <class Body>
aclError call(const char* function, const Body& body) {
  const auto with_runtime = [&] { body(Runtime::get()); };
  return bindings::catch_as_code(function, with_runtime, report_for_acl);
}

inline std::shared_ptr<AclStream> stream_of(aclrtStream stream) {
  return Runtime::get().stream(stream, Runtime::current_device());
}

}  // namespace braid::hccl
