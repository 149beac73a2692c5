#include "braid/comm/topology/rank_table.h"

#include <map>
#include <nlohmann/json.hpp>

#include "braid/base/error.h"
#include "braid/base/text.h"
#include "braid/comm/topology/table_entry.h"

namespace braid::comm {
namespace {

constexpr int64_t kMostRank = (int64_t{1} << 20) - 1;

using ByRank = std::map<int64_t, Member>;

/// The list, whose length the table may give too.
std::vector<TableEntry> counted_list(const TableEntry& table, const char* key, const char* count) {
  std::vector<TableEntry> entries = table.list(key);
  if (table.has(count) && table.number(count, 0, kMostRank + 1) != std::ssize(entries))
    table.fail(count, fmt::format("is {}, but {} has {}", table.text(count), key, entries.size()));
  return entries;
}

void add_rank(const TableEntry& entry, Member member, ByRank& by_rank) {
  member.device = entry.number("device_id", 0, INT32_MAX);
  if (!by_rank.emplace(entry.number("rank_id", 0, kMostRank), std::move(member)).second)
    entry.fail("rank_id", "repeats " + entry.text("rank_id"));
}

std::map<std::string, std::string> super_pods_by_server(const TableEntry& table) {
  std::map<std::string, std::string> pods;
  if (!table.has("super_pod_list")) return pods;
  for (const TableEntry& pod : table.list("super_pod_list")) {
    for (const TableEntry& server : pod.list("server_list")) {
      pods[server.required("server_id")] = pod.required("super_pod_id");
    }
  }
  return pods;
}

Member read_device(const TableEntry& device, const TableEntry& server, bool is_only_server) {
  Member member{{device.ip("device_ip"), device.port("device_port")},
                {device.ip("backup_device_ip"), device.port("backup_device_port")},
                server.required("server_id")};
  std::string& ip = member.primary.ip;
  if (!ip.empty()) return member;
  if (member.primary.port == 0) member.primary.port = device.port("host_port");
  ip = server.ip("host_ip");
  if (ip.empty()) ip = is_only_server ? "127.0.0.1" : normal_ip(member.server);
  if (ip.empty()) device.fail("device_ip", "is missing, and its server has no host_ip");
  return member;
}

/// Versions 1.0 and 1.2.
ByRank read_server_list(const TableEntry& table) {
  const std::vector<TableEntry> servers = counted_list(table, "server_list", "server_count");
  std::map<std::string, std::string> pods = super_pods_by_server(table);
  std::set<std::string> server_ids;
  ByRank by_rank;
  for (const TableEntry& server : servers) {
    const std::string id = server.required("server_id");
    if (!server_ids.insert(id).second) server.fail("server_id", "repeats " + id);
    for (const TableEntry& device : server.list("device")) {
      Member member = read_device(device, server, servers.size() == 1);
      member.super_pod = pods[id];
      add_rank(device, std::move(member), by_rank);
    }
  }
  return by_rank;
}

/// The first IP address of the rank's highest level that has one, since that level reaches
/// furthest.
Member read_levels(const TableEntry& rank) {
  constexpr int64_t kMostLayer = 7;
  Member member;
  int64_t highest = -1;
  for (const TableEntry& level : rank.list("level_list")) {
    const int64_t layer = level.number("net_layer", 0, kMostLayer);
    if (layer == 0) member.server = level.required("net_instance_id");
    for (const TableEntry& address : level.list("rank_addr_list")) {
      const std::string type = lowercase(address.required("addr_type"));
      if (type == "eid") continue;
      if (type != "ipv4" && type != "ipv6")
        address.fail("addr_type", "is " + address.text("addr_type") + ", not IPV4, IPV6 or EID");
      address.required("addr");
      if (const std::string ip = address.ip("addr"); layer > highest) member.primary.ip = ip;
      highest = std::max(highest, layer);
    }
  }
  if (member.server.empty()) rank.fail("level_list", "has no net_layer 0");
  const uint16_t on_host = rank.port("host_port"), on_device = rank.port("device_port");
  member.primary.port = on_host != 0 ? on_host : on_device;
  return member;
}

/// Version 2.0.
ByRank read_rank_list(const TableEntry& table) {
  ByRank by_rank;
  std::set<std::string> servers;
  for (const TableEntry& rank : counted_list(table, "rank_list", "rank_count")) {
    Member member = read_levels(rank);
    servers.insert(member.server);
    add_rank(rank, std::move(member), by_rank);
  }
  for (auto& [rank, member] : by_rank) {
    if (!member.primary.ip.empty()) continue;
    if (servers.size() > 1)
      throw InputError("rank {} has no IPV4 or IPV6 address, and Braid cannot reach an EID", rank);
    member.primary.ip = "127.0.0.1";
  }
  return by_rank;
}

void check_distinct(const Members& members) {
  std::map<NetAddress, size_t> owners;
  for (size_t rank = 0; rank < members.size(); ++rank) {
    for (const NetAddress& address : {members[rank].primary, members[rank].backup}) {
      if (address.ip.empty() || address.port == 0 || owners.emplace(address, rank).second) continue;
      throw InputError("ranks {} and {} would both listen on {}; give each a port of its own",
                       owners[address], rank, address.text());
    }
  }
}

}  // namespace

Members parse_rank_table(std::string_view text) {
  const nlohmann::json json = parse_table(text);
  const TableEntry table(json, "");
  const std::string version = table.required("version");
  if (version != "1.0" && version != "1.2" && version != "2.0")
    throw InputError("version {} is not supported; Braid reads versions 1.0, 1.2 and 2.0", version);
  const bool lists_ranks = version == "2.0";
  if ((!lists_ranks || table.has("status")) && lowercase(table.required("status")) != "completed")
    table.fail("status", "is " + table.text("status") + ", not completed");
  ByRank by_rank = lists_ranks ? read_rank_list(table) : read_server_list(table);
  Members members;
  for (int64_t rank = 0; rank == 0 || rank < std::ssize(by_rank); ++rank) {
    if (!by_rank.contains(rank)) throw InputError("no device has rank_id {}", rank);
    members.push_back(std::move(by_rank[rank]));
  }
  check_distinct(members);
  return members;
}

Members read_rank_table(const std::filesystem::path& file) {
  return blaming("rank table " + file.string(),
                 [&] { return parse_rank_table(read_table_text(file)); });
}

std::set<std::string> read_white_list(const std::filesystem::path& file) {
  return blaming("white list " + file.string(), [&] {
    const nlohmann::json json = parse_table(read_table_text(file));
    const TableEntry list(json, "");
    if (!list.has("host_ip")) list.fail("host_ip", "is missing");
    std::set<std::string> all;
    for (const char* key : {"host_ip", "device_ip"}) {
      for (const std::string& ip : list.ips(key)) all.insert(ip);
    }
    return all;
  });
}

void assign_ports(Members& members) {
  constexpr int kFirstPort = 16666;
  std::set<NetAddress> taken;
  for (const Member& member : members) taken.insert({member.primary, member.backup});
  std::map<std::string, int> next;
  for (Member& member : members) {
    for (NetAddress* address : {&member.primary, &member.backup}) {
      if (address->ip.empty() || address->port != 0) continue;
      int& port = next.try_emplace(address->ip, kFirstPort).first->second;
      do {
        if (port > UINT16_MAX) throw InputError("{} has more ranks than ports", address->ip);
        address->port = port++;
      } while (taken.contains(*address));
    }
  }
}

}  // namespace braid::comm
