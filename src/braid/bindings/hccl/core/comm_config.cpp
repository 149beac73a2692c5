#include "braid/bindings/hccl/core/comm_config.h"

#include <cstddef>
#include <cstring>

#include "braid/bindings/hccl/core/errors.h"
#include "braid/comm/topology/hccl_variables.h"

namespace braid::hccl {
namespace {

template <class Letters>
std::string text_in(const Letters& letters) {
  return {letters, ::strnlen(letters, sizeof(letters) - 1)};
}

/// The padding at the end of an older config lies where a newer one has these fields.
size_t without_padding(size_t size) {
  for (const size_t field :
       {offsetof(HcclCommConfig, hcclExecTimeOut), offsetof(HcclCommConfig, hcclBufferName),
        offsetof(HcclCommConfig, hcclQos)}) {
    if (size > field && size < field + alignof(HcclCommConfig)) return field;
  }
  return size;
}

void say_what_is_ignored(const HcclCommConfig& given, const HcclCommConfig& usual) {
  const auto check = [&](auto field, const char* name) {
    if constexpr (std::is_array_v<std::remove_reference_t<decltype(given.*field)>>) {
      if ((given.*field)[0] == '\0') return;
    } else if (given.*field == usual.*field) {
      return;
    }
    say_ignored(fmt::format("the config's {}", name));
  };
  check(&HcclCommConfig::hcclUdi, "hcclUdi");
  check(&HcclCommConfig::hcclOpExpansionMode, "hcclOpExpansionMode");
  check(&HcclCommConfig::hcclRdmaTrafficClass, "hcclRdmaTrafficClass");
  check(&HcclCommConfig::hcclRdmaServiceLevel, "hcclRdmaServiceLevel");
  check(&HcclCommConfig::hcclWorldRankID, "hcclWorldRankID");
  check(&HcclCommConfig::hcclJobID, "hcclJobID");
  check(&HcclCommConfig::aclGraphZeroCopyEnable, "aclGraphZeroCopyEnable");
  check(&HcclCommConfig::hcclAlgo, "hcclAlgo");
  check(&HcclCommConfig::hcclBufferName, "hcclBufferName");
  check(&HcclCommConfig::hcclQos, "hcclQos");
  // HCCL's own HcclCommConfigInit may leave hcclChannelSqDepth as it finds it.
}

}  // namespace

void CommConfig::steer(comm::tcp::TransportPlan& plan) const {
  using comm::tcp::Timeouts;
  comm::RetryPolicy retry = comm::retry_policy_from_environment();
  retry.read_levels("hcclRetryEnable", retry_levels);
  retry.read_parameters("hcclRetryParams", retry_parameters);
  plan.fails_over_between_servers = retry.between_servers;
  plan.fails_over_between_pods = retry.between_pods;
  plan.timeouts = {
      .connect = comm::timeout_from_environment("HCCL_CONNECT_TIMEOUT", Timeouts().connect),
      .operation = timeout_seconds.value_or(
          comm::timeout_from_environment("HCCL_EXEC_TIMEOUT", Timeouts().operation)),
      .failover = std::max(Timeouts::kLeastFailover, retry.hold_seconds),
      .retry_interval =
          retry.interval_seconds ? std::max(Timeouts::kLeastFailover, *retry.interval_seconds) : 0,
      .most_retries = retry.most_retries};
}

CommConfig read_config(const HcclCommConfig* config) {
  if (config == nullptr) return {};
  struct {
    size_t size;
    uint32_t magic, version;
  } head{};
  std::memcpy(&head, config, sizeof(head));
  if (head.magic != HCCL_COMM_CONFIG_MAGIC_WORD) {
    throw InputError("the config has a wrong magic word; start it with HcclCommConfigInit");
  }
  HcclCommConfig usual;
  HcclCommConfigInit(&usual);
  HcclCommConfig known = usual;
  std::memcpy(&known, config, std::min(without_padding(head.size), sizeof(known)));
  if (known.hcclBufferSize == 0) throw InputError("hcclBufferSize is 0; it must be at least 1 MB");
  if (known.hcclDeterministic > 2 &&
      known.hcclDeterministic != HCCL_COMM_DETERMINISTIC_CONFIG_NOT_SET) {
    throw InputError("hcclDeterministic is {}, not 0, 1 or 2", known.hcclDeterministic);
  }
  if (known.hcclExecTimeOut < HCCL_COMM_EXECTIMEOUT_CONFIG_NOT_SET)
    throw InputError("hcclExecTimeOut is {}; expected seconds, or 0 for never",
                     known.hcclExecTimeOut);
  say_what_is_ignored(known, usual);
  CommConfig result{.name = text_in(known.hcclCommName),
                    .retry_levels = text_in(known.hcclRetryEnable),
                    .retry_parameters = text_in(known.hcclRetryParams),
                    .most_window_gigabytes = known.hcclSymWinMaxMemSizePerRank};
  if (known.hcclExecTimeOut >= 0)
    result.timeout_seconds = known.hcclExecTimeOut == 0 ? comm::kNever : known.hcclExecTimeOut;
  if (known.hcclBufferSize != HCCL_COMM_BUFFSIZE_CONFIG_NOT_SET) {
    result.staging_bytes = int64_t{known.hcclBufferSize} << 20;
  }
  return result;
}

}  // namespace braid::hccl
