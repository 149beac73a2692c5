#pragma once

#include <cstdint>
#include <optional>
#include <set>
#include <string>
#include <vector>

namespace braid::comm {

/// What a site's firewall asks of a rank's listeners.
struct Listening {
  std::vector<uint16_t> ports;  ///< An address without a port takes one of these. Empty for any.
  std::string ports_origin;     ///< For messages.
  std::optional<std::set<std::string>> white_list;  ///< Only these addresses may connect.
};

}  // namespace braid::comm
