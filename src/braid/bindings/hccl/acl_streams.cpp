// ACL's functions for streams and events.

#include "braid/base/deadline.h"
#include "braid/bindings/hccl/acl_call.h"

using namespace braid;
using namespace braid::hccl;

namespace {

aclError create_event(const char* function, aclrtEvent* event, uint32_t flag) {
  return call(function, [&](Runtime& runtime) {
    aclrtEvent& result = *not_null(event, "event");
    if ((flag & ~(ACL_EVENT_SYNC | ACL_EVENT_CAPTURE_STREAM_PROGRESS | ACL_EVENT_TIME_LINE)) != 0)
      throw HcclError(HCCL_E_NOT_SUPPORT, "the flag {:#x} is not supported", flag);
    result = runtime.events.add(std::make_shared<AclEvent>((flag & ACL_EVENT_SYNC) != 0));
  });
}

}  // namespace

aclError aclrtCreateStream(aclrtStream* stream) {
  return call(__func__, [&](Runtime& runtime) {
    aclrtStream& result = *not_null(stream, "stream");
    result = runtime.streams.add(std::make_shared<AclStream>(Runtime::current_device()));
  });
}

aclError aclrtDestroyStream(aclrtStream stream) {
  return call(__func__, [&](Runtime& runtime) { runtime.streams.take(stream); });
}

aclError aclrtSynchronizeStream(aclrtStream stream) {
  return call(__func__, [&](Runtime&) { stream_of(stream)->synchronize(); });
}

aclError aclrtSynchronizeStreamWithTimeout(aclrtStream stream, int32_t timeout) {
  return call(__func__, [&](Runtime&) {
    if (timeout < -1)
      throw InputError("timeout is {}; expected milliseconds, or -1 for none", timeout);
    if (timeout >= 0 && !Deadline(std::max(timeout, 1) / 1e3).wait_for(stream_of(stream)->record()))
      throw HcclError(HCCL_E_AGAIN, "the stream still has work after {} ms", timeout);
    stream_of(stream)->synchronize();
  });
}

aclError aclrtSetStreamFailureMode(aclrtStream stream, uint64_t mode) {
  return call(__func__, [&](Runtime&) {
    if (mode > ACL_STOP_ON_FAILURE) throw InputError("mode is {}, not 0 or 1", mode);
    stream_of(stream)->set_stops_on_failure(mode == ACL_STOP_ON_FAILURE);
  });
}

aclError aclrtCreateEvent(aclrtEvent* event) { return create_event(__func__, event, 0); }

aclError aclrtCreateEventWithFlag(aclrtEvent* event, uint32_t flag) {
  return create_event(__func__, event, flag);
}

aclError aclrtDestroyEvent(aclrtEvent event) {
  return call(__func__, [&](Runtime& runtime) { runtime.events.take(event); });
}

aclError aclrtRecordEvent(aclrtEvent event, aclrtStream stream) {
  return call(__func__,
              [&](Runtime& runtime) { runtime.events.at(event)->record(*stream_of(stream)); });
}

aclError aclrtResetEvent(aclrtEvent event, aclrtStream stream) {
  return call(__func__, [&](Runtime& runtime) {
    stream_of(stream);  // Refuses a bad handle.
    runtime.events.at(event)->reset();
  });
}

aclError aclrtSynchronizeEvent(aclrtEvent event) {
  return call(__func__,
              [&](Runtime& runtime) { AclStream::wait_for(runtime.events.at(event)->mark()); });
}

aclError aclrtStreamWaitEvent(aclrtStream stream, aclrtEvent event) {
  return call(__func__,
              [&](Runtime& runtime) { runtime.events.at(event)->make_wait(*stream_of(stream)); });
}

aclError aclrtEventElapsedTime(float* ms, aclrtEvent startEvent, aclrtEvent endEvent) {
  return call(__func__, [&](Runtime& runtime) {
    const auto seconds = [&](aclrtEvent event) {
      const AclStream::Mark mark = runtime.events.at(event)->mark();
      if (!mark.valid()) throw InputError("an event has not been recorded");
      return mark.get().seconds;
    };
    *not_null(ms, "ms") = static_cast<float>(1e3 * (seconds(endEvent) - seconds(startEvent)));
  });
}
