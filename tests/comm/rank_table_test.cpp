#include "braid/comm/topology/rank_table.h"

#include <fmt/ranges.h>

#include <boost/algorithm/string/replace.hpp>

#include "braid/base/file.h"
#include "braid/comm/tcp/secret.h"
#include "support/checks.h"
#include "support/files.h"

namespace braid::test {
namespace {

std::string sample() { return read_file(source_dir() / "tests/data/rank-tables/two-pods.json"); }
std::string sample_with(const std::string& from, const std::string& to) {
  EXPECT_THAT(sample(), HasSubstr(from));
  return boost::replace_all_copy(sample(), from, to);
}

std::vector<std::string> described(const std::string& table) {
  comm::Members members = comm::parse_rank_table(table);
  comm::assign_ports(members);
  std::vector<std::string> lines;
  for (const comm::Member& m : members) {
    lines.push_back(fmt::format("{} {} {} {}", m.primary.text(),
                                m.has_backup() ? m.backup.text() : "-", m.server, m.super_pod));
  }
  return lines;
}

TEST(RankTable, GivesEachRankItsAddresses) {
  EXPECT_THAT(described(sample()),
              ElementsAre("192.0.2.1:16666 192.0.2.2:16667 node_a 0",
                          "192.0.2.2:16666 192.0.2.1:16667 node_a 0",
                          "198.51.100.2:16665 - node_b 1", "[2001:db8::7]:16666 - node_b 1"));
}

TEST(RankTable, MeansTheSameHoweverItIsSaved) {
  const auto secret = [](const std::string& table, const char* password = "") {
    return comm::tcp::derive_secret(comm::parse_rank_table(table), password);
  };
  for (const std::string& table :
       {"\xEF\xBB\xBF" + sample(), sample_with("\n", "\r\n"),
        sample_with(R"("rank_id": "1")", R"("rank_id": 1)"), sample_with(R"("1.2")", "1.2"),
        sample_with(R"("server_count": "2",)", "/* none */"),
        sample_with("2001:db8::7", " 2001:DB8:0::0007"), sample_with("completed", "Completed"),
        sample_with("device_ip", "Device_IP"), sample_with(R"("16665")", "1.6665e4")}) {
    EXPECT_EQ(described(table), described(sample()));
    EXPECT_EQ(secret(table), secret(sample()));
  }
  EXPECT_NE(secret(sample(), "word"), secret(sample()));
  EXPECT_NE(secret(sample_with("16665", "16664")), secret(sample()));
  EXPECT_NE(secret(sample_with("node_b", "node_c")), secret(sample()));
}

TEST(RankTable, OneServerNeedsNoAddresses) {
  EXPECT_THAT(
      described(R"({"status": "completed", "version": "1.0", "server_list": [{"server_id": "s",
      "device": [{"device_id": 0, "rank_id": 1}, {"device_id": 1, "rank_id": 0}]}]})"),
      ElementsAre("127.0.0.1:16666 - s ", "127.0.0.1:16667 - s "));
}

TEST(RankTable, Version2GivesTheAddressOfTheHighestLevel) {
  const std::string table = read_file(source_dir() / "tests/data/rank-tables/levels.json");
  EXPECT_THAT(described(table),
              ElementsAre("198.51.100.1:60001 - pod0 ", "[2001:db8::2]:16666 - pod1 "));
  const auto with = [&](const char* from, const char* to) {
    return boost::replace_all_copy(table, from, to);
  };
  const std::string only_eids = boost::replace_all_copy(with("IPV4", "EID"), "IPv6", "EID");
  EXPECT_THAT(described(boost::replace_all_copy(only_eids, "pod1", "pod0")),
              ElementsAre("127.0.0.1:60001 - pod0 ", "127.0.0.1:16666 - pod0 "));
  for (const auto& fault : std::vector<std::array<std::string, 2>>{
           {only_eids, "rank 0 has no IPV4 or IPV6 address"},
           {with(R"("rank_count": 2)", R"("rank_count": 3)"),
            "rank_count is 3, but rank_list has 2"},
           {with(R"("rank_id": 1)", R"("rank_id": 0)"), "rank_list[1].rank_id repeats 0"},
           {with(R"("rank_count")", R"("status": "initializing", "rank_count")"), "not completed"},
           {with(R"("net_layer": 0)", R"("net_layer": 2)"), "has no net_layer 0"},
           {with("IPv6", "MAC"), "addr_type is MAC"},
           {with("2001:db8::2", ""), "addr is missing"},
           {with("192.0.2.1", "here"), "addr is here"}}) {
    EXPECT_THAT(error_of([&] { comm::parse_rank_table(fault[0]); }), HasSubstr(fault[1]));
  }
}

TEST(RankTable, AFaultIsNamed) {
  const std::vector<std::array<std::string, 3>> cases{
      {R"("1.2")", R"("3.0")", "version 3.0 is not supported"},
      {"completed", "initializing", "status is initializing"},
      {R"("server_count": "2")", R"("server_count": "3")",
       "server_count is 3, but server_list has 2"},
      {"node_b", "node_a", "server_list[1].server_id repeats node_a"},
      {R"("rank_id": "1")", R"("rank_id": "0")", "server_list[0].device[1].rank_id repeats 0"},
      {R"("rank_id": "1")", R"("rank_id": "9")", "no device has rank_id 1"},
      {R"("rank_id": "1")", R"("rank_id": "1.5")", "rank_id is 1.5, not a whole number"},
      {R"("rank_id": "1")", R"("rank": "1")", "device[1].rank_id is missing"},
      {R"("rank_id": "1")", R"("rank_id": "1", "rank_id": "2")", R"(the key "rank_id" twice)"},
      {"16665", "70000", "host_port is 70000"},
      {"2001:db8::7", "node-b.example", "device_ip is node-b.example"},
      {"2001:db8::7", "0.0.0.0", "device_ip is 0.0.0.0"},
      {R"("host_ip": "198.51.100.2",)", "", "its server has no host_ip"},
      {"16667", "16666", "would both listen on"},
      {R"("device":)", R"("devices":)", "server_list[0].device must be a list"},
      {R"("completed",)", R"("completed")", "line 4"},
      {"node_b", std::string(1025, 'b'), "server_id is longer than 1024 bytes"},
      {R"("completed")", std::string(100'000, '['), "nested more than"}};
  for (const auto& change : cases) {
    EXPECT_THAT(error_of([&] { comm::parse_rank_table(sample_with(change[0], change[1])); }),
                HasSubstr(change[2]));
  }
  EXPECT_THAT(error_of([] { comm::read_rank_table("missing.json"); }),
              HasSubstr("rank table missing.json: "));
}

TEST(RankTable, RandomTablesReadBackWithDistinctPorts) {
  for (uint64_t seed = 0; seed < 200; ++seed) {
    Draws draws(seed);
    const int64_t ranks = draws.between(1, 12);
    std::vector<std::string> devices(ranks);
    std::vector<std::string> ips(ranks);
    for (int64_t i = 0; i < ranks; ++i) {
      const int64_t rank = permute(seed, i, ranks);
      ips[rank] = fmt::format("192.0.2.{}", draws.between(1, 3));
      devices[i] = fmt::format(
          R"({{"device_id": {}, "rank_id": "{}", "device_ip": "{}", "backup_device_ip": "192.0.2.1"{}}})",
          i, rank, ips[rank],
          draws.between(0, 1) == 0 ? "" : fmt::format(R"(, "device_port": {})", 16666 + i));
    }
    comm::Members members = comm::parse_rank_table(fmt::format(
        R"({{"status": "completed", "version": "1.0", "server_list": [{{"server_id": 0, "device": [{}]}}]}})",
        fmt::join(devices, ",")));
    comm::assign_ports(members);
    std::set<comm::NetAddress> addresses;
    for (int64_t rank = 0; rank < ranks; ++rank) {
      EXPECT_EQ(members.at(rank).primary.ip, ips[rank]);
      addresses.insert({members[rank].primary, members[rank].backup});
    }
    EXPECT_EQ(std::ssize(addresses), 2 * ranks);
  }
}

}  // namespace
}  // namespace braid::test
