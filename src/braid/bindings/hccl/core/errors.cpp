#include "braid/bindings/hccl/core/errors.h"

#include <mutex>
#include <set>
#include <system_error>

#include "braid/base/log.h"
#include "braid/comm/failure.h"

namespace braid::hccl {
namespace {

// Standard output is the program's.
[[maybe_unused]] const bool kLogsToStderr = (log_to_stderr(), true);

HcclResult code_of(const std::exception& error) {
  if (const auto* coded = dynamic_cast<const HcclError*>(&error)) return coded->code();
  if (const auto* failure = dynamic_cast<const comm::Failure*>(&error)) {
    switch (failure->cause()) {
      case comm::Cause::Disagreement: return HCCL_E_PARA;
      case comm::Cause::Timeout: return HCCL_E_TIMEOUT;
      case comm::Cause::PeerLeft: return HCCL_E_REMOTE;
      case comm::Cause::Connect: return HCCL_E_TCP_CONNECT;
      case comm::Cause::Suspended: return HCCL_E_SUSPENDING;
      case comm::Cause::RetriesSpent: return HCCL_E_OPRETRY_FAIL;
    }
  }
  if (dynamic_cast<const InputError*>(&error) != nullptr) return HCCL_E_PARA;
  if (dynamic_cast<const std::bad_alloc*>(&error) != nullptr) return HCCL_E_MEMORY;
  if (dynamic_cast<const std::system_error*>(&error) != nullptr) return HCCL_E_SYSCALL;
  return HCCL_E_INTERNAL;
}

}  // namespace

void say_ignored(const std::string& setting) {
  static std::mutex mutex;
  static auto* const said = new std::set<std::string>;
  const std::lock_guard lock(mutex);
  if (said->insert(setting).second) log_warning(fmt::format("Braid ignores {}", setting));
}

HcclResult report(const char* function, const std::exception& error) {
  try {
    // A program may poll for an error, so a repeat is not logged.
    if (bindings::set_last_error(function, error.what()))
      log_info(fmt::format("{}: {}", function, error.what()));
  } catch (const std::bad_alloc&) {
    bindings::clear_last_error();
  }
  return code_of(error);
}

}  // namespace braid::hccl
