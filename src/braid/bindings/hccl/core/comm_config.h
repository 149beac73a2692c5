#pragma once

#include <hccl/hccl_comm.h>

#include <optional>
#include <string>

#include "braid/comm/tcp/tcp_transport.h"

namespace braid::hccl {

/// The fields of an HcclCommConfig that Braid acts on.
struct CommConfig {
  std::optional<int64_t> staging_bytes;
  std::string name;
  std::optional<double> timeout_seconds;
  std::string retry_levels, retry_parameters;
  uint64_t most_window_gigabytes = HCCL_DEFAULT_SYMMETRIC_MEMORY_STRIDE;

  /// Gives the plan its timeouts and rules for retrying: the variables', or these in their place.
  void steer(comm::tcp::TransportPlan& plan) const;
};

/// Reads no further than the config's own size. Null gives the defaults.
CommConfig read_config(const HcclCommConfig* config);

}  // namespace braid::hccl
