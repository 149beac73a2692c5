#pragma once

#include <string>
#include <vector>

namespace braid::comm {

/// One address of one of this host's network interfaces.
struct Interface {
  std::string name;
  std::string ip;
  bool is_up = true;
};

using Interfaces = std::vector<Interface>;

std::string host_name();

/// This host's addresses, by interface name and with IPv4 first. Link-local IPv6 is left out.
Interfaces host_interfaces();

/// The addresses of HCCL_SOCKET_FAMILY's AF_INET or AF_INET6; all of them if `family` is empty.
Interfaces of_family(Interfaces all, const std::string& family);

/// The first address of the interface with exactly this name, even if it is down.
std::string address_of_interface(const Interfaces& all, const std::string& name);

/// The first address of an interface that is up and passes a filter like HCCL_SOCKET_IFNAME's,
/// which may be empty. Docker's bridges come late, and loopback last.
std::string choose_address(const Interfaces& all, std::string filter);

/// Whether a list in the style of Open MPI's `if_include`, of names and subnets, has the interface.
bool is_listed(const Interface& interface, const std::string& list);

}  // namespace braid::comm
