#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "braid/comm/topology/listening.h"

// HCCL's environment variables. A bad value is an InputError that names the variable.

namespace braid::comm {

/// The cap on the staging memory of the process group with these ranks of the world, from
/// HCCL_BUFFSIZE and MS_DEV_HCCL_CONF.
int64_t staging_bytes(std::vector<int> group);

/// The seconds of HCCL_CONNECT_TIMEOUT or HCCL_EXEC_TIMEOUT. A value of 0 gives kNever.
double timeout_from_environment(const char* variable, double fallback);

/// The defaults are HCCL's, but that retrying is on, and has no limit.
struct RetryPolicy {
  bool between_servers = true, between_pods = true;
  double hold_seconds = 5;
  std::optional<double> interval_seconds;
  std::optional<int64_t> most_retries;

  /// Read the likes of "L1:1, L2:0" and "MaxCnt:3, HoldTime:5000". What they leave out stays.
  void read_levels(const std::string& origin, const std::string& text);
  void read_parameters(const std::string& origin, const std::string& text);
};

/// From HCCL_OP_RETRY_ENABLE and HCCL_OP_RETRY_PARAMS.
RetryPolicy retry_policy_from_environment();

/// From HCCL_IF_IP, or else HCCL_SOCKET_IFNAME and HCCL_SOCKET_FAMILY.
std::string host_ip();

/// From HCCL_HOST_SOCKET_PORT_RANGE or else HCCL_IF_BASE_PORT, and from HCCL_WHITELIST_*.
Listening listening_from_environment();

/// The names of the variables that are set, look like HCCL's, and are read by nothing here.
std::vector<std::string> ignored_variables();

/// HCCL_DETERMINISTIC: 0, 1, or 2 for strict.
int deterministic_from_environment();

}  // namespace braid::comm
