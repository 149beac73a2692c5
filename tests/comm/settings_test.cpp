#include "braid/base/units.h"
#include "braid/comm/topology/hccl_variables.h"
#include "braid/comm/topology/interfaces.h"
#include "comm/variable.h"
#include "support/checks.h"

namespace braid::test {
namespace {

int64_t staging_bytes_under(std::vector<int> group, const std::string& buffsize,
                            const std::string& conf) {
  const Variable size("HCCL_BUFFSIZE", buffsize);
  const Variable rules("MS_DEV_HCCL_CONF", conf);
  return comm::staging_bytes(std::move(group));
}

TEST(Staging, TheMostSpecificSettingWins) {
  const std::string rules =
      "hccl_stride_config:1-7:3=24MB, hccl_list_config:0-2=16MB|1-3-5=8|1-4-7=1, "
      "hccl_customized_default:32MB";
  const auto megabytes = [&](std::vector<int> group, const std::string& enabled = "True") {
    return staging_bytes_under(std::move(group), "50", rules + ",enable_hccl_config:" + enabled) >>
           20;
  };
  EXPECT_EQ(megabytes({1, 4, 7}), 24);
  EXPECT_EQ(megabytes({2, 0}), 16);
  EXPECT_EQ(megabytes({1, 3, 5}), 8);
  EXPECT_EQ(megabytes({0, 1, 2}), 32);
  EXPECT_EQ(megabytes({1, 4}), 32);
  EXPECT_EQ(megabytes({1, 4, 7}, "False"), 50);
  EXPECT_EQ(staging_bytes_under({0}, "", "") >> 20, 200);
}

TEST(Staging, ABadSettingIsNamed) {
  for (const char* size : {"0", "-1", "1.5", "2GB", "99999999999999999999"}) {
    EXPECT_THAT(error_of([&] { staging_bytes_under({0}, size, ""); }),
                AllOf(HasSubstr("HCCL_BUFFSIZE"), HasSubstr(size)));
  }
  for (const std::string rule :
       {"oops", "hccl_list_config:0-x=1", "hccl_list_config:0", "hccl_stride_config:0-4:0=1",
        "hccl_stride_config:0-4=1", "hccl_customized_default:big"}) {
    EXPECT_THAT(error_of([&] { staging_bytes_under({0}, "", "enable_hccl_config:true," + rule); }),
                HasSubstr("MS_DEV_HCCL_CONF: "));
  }
}

const comm::Interfaces kHost{{"docker0", "172.17.0.1"}, {"eno1", "192.0.2.9", false},
                             {"eth1", "192.0.2.1"},     {"eth10", "192.0.2.10"},
                             {"ib0", "2001:db8::1"},    {"lo", "127.0.0.1"}};

TEST(Interfaces, AFilterChoosesByPrefixNameOrExclusion) {
  const std::vector<std::pair<std::string, std::string>> cases{{"", "192.0.2.1"},
                                                               {"ib,lo", "2001:db8::1"},
                                                               {"=eth10", "192.0.2.10"},
                                                               {"^eth", "2001:db8::1"},
                                                               {"^=eth1", "192.0.2.10"},
                                                               {"^e, ib", "172.17.0.1"},
                                                               {"^e,ib,docker", "127.0.0.1"}};
  for (const auto& [filter, ip] : cases)
    EXPECT_EQ(comm::choose_address(kHost, filter), ip) << filter;
  EXPECT_THAT(error_of([] { comm::choose_address(kHost, "=eth"); }), HasSubstr("eth1, eth10, ib0"));
}

TEST(Interfaces, AFamilyLeavesItsAddresses) {
  const comm::Interfaces both{{"eth0", "192.0.2.1"}, {"eth0", "2001:db8::1"}};
  EXPECT_EQ(comm::choose_address(comm::of_family(both, "AF_INET6"), "eth"), "2001:db8::1");
  EXPECT_EQ(comm::of_family(both, "af_inet").size(), 1);
  EXPECT_THAT(error_of([&] { comm::of_family(both, "IPv6"); }), HasSubstr("expected AF_INET"));
  EXPECT_THAT(error_of([&] { comm::of_family({both[0]}, "AF_INET6"); }),
              HasSubstr("no such address"));
}

TEST(Listening, ARangeOfPortsOverridesTheBase) {
  const Variable base("HCCL_IF_BASE_PORT", "50000");
  EXPECT_EQ(comm::listening_from_environment().ports.at(31), 50031);
  const auto ports = [](const char* text) {
    const Variable range("HCCL_HOST_SOCKET_PORT_RANGE", text);
    return comm::listening_from_environment().ports;
  };
  EXPECT_THAT(ports("7000, 6000 - 6002,"), ElementsAre(6000, 6001, 6002, 7000));
  EXPECT_THAT(ports("Auto"), ElementsAre());
  for (const char* bad : {"0", "9-8", "70000", "1-2-3", "-5", "x"})
    EXPECT_THAT(error_of([&] { ports(bad); }), HasSubstr("HCCL_HOST_SOCKET_PORT_RANGE")) << bad;
}

TEST(Interfaces, ANameFindsEvenOneThatIsDown) {
  EXPECT_EQ(comm::address_of_interface(kHost, "eno1"), "192.0.2.9");
  EXPECT_THAT(error_of([] { comm::address_of_interface(kHost, "ib1"); }),
              HasSubstr("no interface named ib1"));
  EXPECT_EQ(comm::address_of_interface(comm::host_interfaces(), "lo"), "127.0.0.1");
}

TEST(Interfaces, OpenMpiListsNamesAndSubnets) {
  EXPECT_TRUE(comm::is_listed(kHost[2], "lo,eth1"));
  EXPECT_TRUE(comm::is_listed(kHost[2], "192.0.2.0/29"));
  EXPECT_FALSE(comm::is_listed(kHost[3], "192.0.2.0/29,eth1"));
}

TEST(Sizes, TakeBinaryAndDecimalUnits) {
  const std::vector<std::pair<std::string, int64_t>> cases{
      {"8", 8},           {"64K", 65536}, {"1.5 GiB", 3 << 29},
      {"2mb", 2'000'000}, {"12B", 12},    {"1e3", 1000}};
  for (const auto& [text, bytes] : cases) EXPECT_EQ(parse_bytes(text), bytes) << text;
  for (const char* text : {"", "G", "-1", "1.5", "1,5G", "2 GiBs", "nan", "1e30"})
    EXPECT_FALSE(parse_bytes(text)) << text;
}

}  // namespace
}  // namespace braid::test
