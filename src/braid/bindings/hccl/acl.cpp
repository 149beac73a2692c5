// ACL's functions for the process, its devices and its contexts.

#include <acl/acl_prof.h>

#include "braid/bindings/hccl/acl_call.h"

using namespace braid;
using namespace braid::hccl;

namespace {

aclError refuse_profiling(const char* function) {
  return call(function,
              [](Runtime&) { throw HcclError(HCCL_E_NOT_SUPPORT, "Braid has no profiler"); });
}

}  // namespace

aclError aclInit(const char* configPath) {
  return call(__func__, [&](Runtime&) {
    if (configPath != nullptr && *configPath != '\0') say_ignored("aclInit's configPath");
  });
}

aclError aclFinalize() { return ACL_SUCCESS; }
const char* aclGetRecentErrMsg() {
  return *bindings::last_error() == '\0' ? nullptr : bindings::last_error();
}

const char* aclrtGetSocName() { return "BraidCPU"; }

aclError aclrtGetDeviceCount(uint32_t* count) {
  return call(__func__, [&](Runtime&) { *not_null(count, "count") = Runtime::device_count(); });
}

aclError aclrtSetDevice(int32_t deviceId) {
  return call(__func__, [&](Runtime&) {
    Runtime::current_device() = Runtime::checked_device(deviceId);
    Runtime::current_context() = nullptr;
  });
}

aclError aclrtGetDevice(int32_t* deviceId) {
  return call(__func__,
              [&](Runtime&) { *not_null(deviceId, "deviceId") = Runtime::current_device(); });
}

aclError aclrtResetDevice(int32_t deviceId) {
  return call(__func__, [&](Runtime& runtime) {
    runtime.stream(nullptr, Runtime::checked_device(deviceId))->synchronize();
    runtime.release_memory();
  });
}

aclError aclrtSynchronizeDevice() {
  return call(__func__, [](Runtime& runtime) { runtime.synchronize(Runtime::current_device()); });
}

aclError aclrtSetDeviceSatMode(aclrtFloatOverflowMode mode) {
  return call(__func__, [&](Runtime&) { expect_value(mode, ACL_RT_OVERFLOW_MODE_INFNAN, "mode"); });
}

aclError aclrtCreateContext(aclrtContext* context, int32_t deviceId) {
  return call(__func__, [&](Runtime& runtime) {
    aclrtContext& result = *not_null(context, "context");
    Runtime::current_device() = Runtime::checked_device(deviceId);
    result = Runtime::current_context() =
        runtime.contexts.add(std::make_shared<Runtime::Context>(Runtime::Context{deviceId}));
  });
}

aclError aclrtDestroyContext(aclrtContext context) {
  return call(__func__, [&](Runtime& runtime) {
    if (runtime.contexts.at(context)->is_default)
      throw InputError("a device's default context cannot be destroyed");
    runtime.contexts.take(context);
    if (Runtime::current_context() == context) Runtime::current_context() = nullptr;
  });
}

aclError aclrtSetCurrentContext(aclrtContext context) {
  return call(__func__, [&](Runtime& runtime) {
    Runtime::current_device() = runtime.contexts.at(context)->device;
    Runtime::current_context() = context;
  });
}

aclError aclrtGetCurrentContext(aclrtContext* context) {
  return call(__func__, [&](Runtime& runtime) {
    void* own = Runtime::current_context();
    *not_null(context, "context") =
        own != nullptr ? own : runtime.default_context(Runtime::current_device());
  });
}

aclError aclprofInit(const char* /*resultPath*/, size_t /*length*/) {
  return refuse_profiling(__func__);
}
aclError aclprofFinalize() { return refuse_profiling(__func__); }
aclError aclprofDestroyConfig(const aclprofConfig* /*config*/) {
  return refuse_profiling(__func__);
}
aclError aclprofStart(const aclprofConfig* /*config*/) { return refuse_profiling(__func__); }
aclError aclprofStop(const aclprofConfig* /*config*/) { return refuse_profiling(__func__); }

// NOLINTNEXTLINE(readability-non-const-parameter): the signature is ACL's.
aclprofConfig* aclprofCreateConfig(uint32_t* /*deviceIdList*/, uint32_t /*deviceNums*/,
                                   aclprofAicoreMetrics /*metrics*/,
                                   const aclprofAicoreEvents* /*events*/,
                                   uint64_t /*dataTypeConfig*/) {
  refuse_profiling(__func__);
  return nullptr;
}
