#pragma once

#include <hccl/hccl_types.h>

#include "braid/bindings/boundary.h"

namespace braid::hccl {

using HcclError = CodedError<HcclResult>;

/// Logs the error, keeps its text for aclGetRecentErrMsg, and returns its code.
HcclResult report(const char* function, const std::exception& error);

/// Warns that a setting is ignored, unless this process has done so.
void say_ignored(const std::string& setting);

template <class Body>
HcclResult guarded(const char* function, const Body& body) noexcept {
  return bindings::catch_as_code(function, body, report);
}

template <class T>
T* not_null(T* pointer, const char* name) {
  if (pointer == nullptr) throw HcclError(HCCL_E_PTR, "{} is null", name);
  return pointer;
}

/// For an argument that HCCL or ACL reserves.
inline void expect_value(uint64_t given, uint64_t only, const char* name) {
  if (given != only)
    throw HcclError(HCCL_E_NOT_SUPPORT, "{} is {}, and can only be {}", name, given, only);
}

}  // namespace braid::hccl
