#include "braid/comm/topology/interfaces.h"

#include <arpa/inet.h>
#include <fmt/ranges.h>
#include <ifaddrs.h>
#include <net/if.h>
#include <netdb.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <memory>
#include <set>
#include <system_error>

#include "braid/base/error.h"
#include "braid/base/text.h"

namespace braid::comm {
namespace {

std::string names_of(const Interfaces& all) {
  std::set<std::string> names;
  for (const Interface& interface : all) names.insert(interface.name);
  return fmt::format("{}", fmt::join(names, ", "));
}

bool in_subnet(const std::string& ip, const std::string& subnet) {
  const std::vector<std::string> halves = split_text(subnet, '/');
  in_addr address{};
  in_addr network{};
  if (halves.size() != 2 || ::inet_pton(AF_INET, ip.c_str(), &address) != 1 ||
      ::inet_pton(AF_INET, halves[0].c_str(), &network) != 1) {
    return false;
  }
  const int64_t bits = std::clamp<int64_t>(parse_integer(halves[1]).value_or(32), 0, 32);
  return uint64_t{ntohl(address.s_addr ^ network.s_addr)} >> (32 - bits) == 0;
}

}  // namespace

std::string host_name() {
  std::array<char, 256> name{};
  ::gethostname(name.data(), name.size() - 1);
  return name.data();
}

Interfaces host_interfaces() {
  ifaddrs* first = nullptr;
  if (::getifaddrs(&first) != 0)
    throw std::system_error(errno, std::generic_category(), "getifaddrs");
  const std::unique_ptr<ifaddrs, void (*)(ifaddrs*)> owner(first, ::freeifaddrs);
  Interfaces all;
  for (const ifaddrs* entry = first; entry != nullptr; entry = entry->ifa_next) {
    std::array<char, NI_MAXHOST> ip{};
    if (entry->ifa_addr != nullptr &&
        ::getnameinfo(entry->ifa_addr, sizeof(sockaddr_in6), ip.data(), ip.size(), nullptr, 0,
                      NI_NUMERICHOST) == 0 &&
        !std::string_view(ip.data()).starts_with("fe80:")) {
      all.push_back({entry->ifa_name, ip.data(), (entry->ifa_flags & IFF_RUNNING) != 0});
    }
  }
  const auto order = [](const Interface& i) {
    return std::pair(i.name, i.ip.find(':') != std::string::npos);
  };
  std::stable_sort(all.begin(), all.end(),
                   [&](const Interface& a, const Interface& b) { return order(a) < order(b); });
  return all;
}

Interfaces of_family(Interfaces all, const std::string& family) {
  if (family.empty()) return all;
  const bool wants_six = lowercase(family) == "af_inet6";
  if (!wants_six && lowercase(family) != "af_inet")
    throw InputError("HCCL_SOCKET_FAMILY={}: expected AF_INET or AF_INET6", family);
  std::erase_if(all, [&](const Interface& one) {
    return (one.ip.find(':') != std::string::npos) != wants_six;
  });
  if (all.empty()) throw InputError("HCCL_SOCKET_FAMILY={}: this host has no such address", family);
  return all;
}

std::string address_of_interface(const Interfaces& all, const std::string& name) {
  for (const Interface& interface : all) {
    if (interface.name == name) return interface.ip;
  }
  throw InputError("no interface named {} has an address; these have: {}", name, names_of(all));
}

std::string choose_address(const Interfaces& all, std::string filter) {
  const std::string given = filter;
  const bool excludes = filter.starts_with('^');
  filter.erase(0, excludes ? 1 : 0);
  const bool exact = filter.starts_with('=');
  const std::vector<std::string> names = split_text(filter.substr(exact ? 1 : 0), ',');
  const auto passes = [&](const Interface& interface) {
    const auto matches = [&](const std::string& name) {
      return exact ? interface.name == name : interface.name.starts_with(name);
    };
    return names.empty() || std::any_of(names.begin(), names.end(), matches) != excludes;
  };
  const auto lateness = [](const Interface& interface) {
    return interface.name == "lo" ? 2 : interface.name.starts_with("docker") ? 1 : 0;
  };
  const Interface* best = nullptr;
  for (const Interface& interface : all) {
    if (!interface.is_up || !passes(interface)) continue;
    if (best == nullptr || lateness(interface) < lateness(*best)) best = &interface;
  }
  if (best != nullptr) return best->ip;
  throw InputError("HCCL_SOCKET_IFNAME={} leaves no interface that is up, of {}", given,
                   names_of(all));
}

bool is_listed(const Interface& interface, const std::string& list) {
  const std::vector<std::string> items = split_text(list, ',');
  return std::any_of(items.begin(), items.end(), [&](const std::string& item) {
    return item == interface.name || in_subnet(interface.ip, item);
  });
}

}  // namespace braid::comm
