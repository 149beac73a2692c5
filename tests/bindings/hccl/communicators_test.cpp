#include <fmt/ranges.h>
#include <netinet/in.h>

#include <barrier>
#include <boost/algorithm/string/replace.hpp>
#include <cstring>

#include "bindings/hccl/ranks.h"
#include "braid/base/file.h"
#include "support/files.h"

namespace braid::test {
namespace {

static_assert(sizeof(HcclCommConfig) == 2248 && offsetof(HcclCommConfig, hcclJobID) == 304 &&
              sizeof(HcclRootInfo) == 4108 && sizeof(HcclSendRecvItem) == 32);

/// A table of ranks on loopback, with backups, on addresses that no other test uses.
std::string write_table(const TempDir& dir, int ranks) {
  const uint64_t unique = hash(::getpid(), dir.path().string());
  const std::string net = fmt::format("127.{}.{}.", 1 + unique % 250, unique / 250 % 250);
  std::vector<std::string> devices(ranks);
  for (int r = 0; r < ranks; ++r) {
    devices[r] = fmt::format(
        R"({{"device_id": {0}, "rank_id": {0}, "device_ip": "{1}{2}", "backup_device_ip": "{1}{3}"}})",
        r, net, 1 + r, 101 + r);
  }
  return dir.write(
      "table.json",
      fmt::format(
          R"({{"status": "completed", "version": "1.0", "server_list": [{{"server_id": "a", "device": [{}]}}]}})",
          fmt::join(devices, ",")));
}

HcclCommConfig config_named(const char* name) {
  HcclCommConfig config;
  HcclCommConfigInit(&config);
  std::string_view(name).copy(config.hcclCommName, COMM_NAME_MAX_LENGTH - 1);
  return config;
}

/// How many of this process's connections end at an address on a backup NIC, of that table's.
int connections_on_backups() {
  int count = 0;
  for (const auto& entry : fs::directory_iterator("/proc/self/fd")) {
    sockaddr_in peer{};
    socklen_t size = sizeof(peer);
    const bool is_connected = ::getpeername(std::stoi(entry.path().filename()),
                                            reinterpret_cast<sockaddr*>(&peer), &size) == 0;
    count += is_connected && peer.sin_family == AF_INET && ntohl(peer.sin_addr.s_addr) % 256 > 100;
  }
  return count;
}

TEST(HcclCommunicators, ARankTableGivesBackupsThatCanBeChosen) {
  const TempDir dir;
  const Variable table("RANK_TABLE_FILE", write_table(dir, 3));
  std::barrier all(3);
  on_threads(3, [&](int rank) {
    EXPECT_OK(aclrtSetDevice(rank));
    // The same table serves again at once.
    for (const char* path : {"", static_cast<const char*>(std::getenv("RANK_TABLE_FILE"))}) {
      HcclComm comm = nullptr;
      ASSERT_EQ(HcclCommInitClusterInfo(path, rank, &comm), HCCL_SUCCESS);
      std::array<uint32_t, 2> ranks{2, 0};
      std::array<bool, 2> backup{true, false};
      EXPECT_EQ(HcclCommWorkingDevNicSet(comm, ranks.data(), backup.data(), 2), HCCL_E_PARA);
      EXPECT_OK(HcclCommWorkingDevNicSet(comm, ranks.data(), backup.data(), 1));
      EXPECT_EQ(sum_over(comm, rank), 3);
      all.arrive_and_wait();
      EXPECT_EQ(connections_on_backups(), 2 * 4);  // Two links, of two connections with two ends.
      all.arrive_and_wait();
      EXPECT_OK(HcclCommWorkingDevNicSet(comm, ranks.data(), &backup[1], 1));
      EXPECT_EQ(sum_over(comm, rank), 3);
      all.arrive_and_wait();
      EXPECT_EQ(connections_on_backups(), 0);
      EXPECT_OK(HcclCommDestroy(comm));
    }
  });
}

TEST(HcclCommunicators, AMissingRankIsNamed) {
  const TempDir dir;
  const Variable timeout("HCCL_CONNECT_TIMEOUT", "1");
  const Variable loopback("HCCL_SOCKET_IFNAME", "=lo");
  HcclComm comm = nullptr;
  EXPECT_EQ(HcclCommInitClusterInfo(write_table(dir, 2).c_str(), 0, &comm), HCCL_E_TCP_CONNECT);
  EXPECT_THAT(recent_error(), HasSubstr("could not reach rank 1 at 127."));
  EXPECT_EQ(HcclCommInitClusterInfo(write_table(dir, 2).c_str(), 2, &comm), HCCL_E_PARA);
  EXPECT_EQ(HcclCommInitClusterInfo((dir / "none.json").c_str(), 0, &comm),
            HCCL_E_OPEN_FILE_FAILURE);

  HcclRootInfo root{};
  EXPECT_EQ(HcclCommInitRootInfo(3, &root, 1, &comm), HCCL_E_PARA);
  EXPECT_OK(HcclGetRootInfo(&root));
  EXPECT_EQ(HcclCommInitRootInfo(3, &root, 1, &comm), HCCL_E_TCP_CONNECT);
  EXPECT_THAT(recent_error(), HasSubstr("missing: rank 0, 2"));
  EXPECT_EQ(comm, nullptr);
}

TEST(HcclCommunicators, RanksThatDisagreeOnWhoTheyAreAreTold) {
  const Variable loopback("HCCL_IF_IP", "127.0.0.1");
  for (const bool on_size : {true, false}) {
    HcclRootInfo root;
    EXPECT_OK(HcclGetRootInfo(&root));
    on_threads(2, [&](int rank) {
      HcclComm comm = nullptr;
      EXPECT_EQ(HcclCommInitRootInfo(on_size ? 2 + rank : 2, &root, on_size ? rank : 0, &comm),
                HCCL_E_PARA);
      EXPECT_THAT(recent_error(),
                  HasSubstr(on_size ? "rank 1 expects 3" : "both claim to be rank 0"));
    });
  }
}

TEST(HcclCommunicators, OneThreadCanDriveAllRanks) {
  std::array<int32_t, 3> devices{5, 1, 3}, values{1, 2, 4};
  std::array<HcclComm, 3> comms{};
  ASSERT_EQ(HcclCommInitAll(3, devices.data(), comms.data()), HCCL_SUCCESS);
  for (HcclComm comm : comms) EXPECT_OK(HcclCommSuspend(comm));
  for (HcclComm comm : comms) EXPECT_OK(HcclCommResume(comm));
  for (int i = 0; i < 3; ++i) {
    EXPECT_OK(HcclAllReduce(&values[i], &values[i], 1, HCCL_DATA_TYPE_INT32, HCCL_REDUCE_SUM,
                            comms[i], nullptr));
  }
  for (HcclComm comm : comms) EXPECT_OK(HcclCommDestroy(comm));
  EXPECT_THAT(values, testing::Each(7));
  EXPECT_EQ(HcclCommDestroy(comms[0]), HCCL_E_PARA);
}

TEST(HcclCommunicators, SplitIntoGroupsThatSplitAgain) {
  on_hccl_ranks(5, [](uint32_t rank, HcclComm world) {
    HcclCommConfig config;
    HcclCommConfigInit(&config);
    std::strcpy(config.hcclCommName, "evens");
    std::vector<uint32_t> evens{4, 2, 0};
    HcclComm group = &config;
    if (rank % 2 == 1) {
      EXPECT_OK(HcclCreateSubCommConfig(&world, 3, nullptr, 0xffffffff, 0, &config, &group));
      EXPECT_EQ(group, nullptr);
      EXPECT_EQ(HcclCreateSubCommConfig(&world, 3, evens.data(), 1, 0, &config, &group),
                HCCL_E_PARA);
    }
    for (int repeat = 0; repeat < 2 && rank % 2 == 0; ++repeat) {
      uint32_t id = 0, size = 0;
      std::array<char, COMM_NAME_MAX_LENGTH> name{};
      EXPECT_OK(HcclCreateSubCommConfig(&world, 3, evens.data(), 1, 2 - rank / 2, &config, &group));
      EXPECT_OK(HcclGetRankId(group, &id));
      EXPECT_OK(HcclGetRankSize(group, &size));
      EXPECT_OK(HcclGetCommName(group, name.data()));
      EXPECT_EQ(std::tuple(id, size, std::string(name.data())),
                std::tuple(2 - rank / 2, 3, "evens"));
      EXPECT_EQ(sum_over(group, rank), 6);
      HcclComm pair = nullptr;
      std::vector<uint32_t> first{0, 1};
      if (id < 2) {
        EXPECT_OK(HcclCreateSubCommConfig(&group, 2, first.data(), 1, id, nullptr, &pair));
      }
      EXPECT_OK(HcclCommDestroy(group));
      if (id == 2) continue;
      EXPECT_EQ(sum_over(pair, rank + 1), 8);
      EXPECT_OK(HcclCommDestroy(pair));
    }
    EXPECT_EQ(sum_over(world, rank), 10);
  });
}

TEST(HcclCommunicators, GroupsThatDifferInIdOrNameMayBeMadeInAnyOrder) {
  on_hccl_ranks(2, [](uint32_t rank, HcclComm world) {
    const std::array<std::pair<uint64_t, const char*>, 4> kinds{
        {{1, "tensor"}, {1, "data"}, {1, ""}, {2, "data"}}};
    std::array<uint32_t, 2> ranks{0, 1};
    std::array<HcclComm, 4> groups{};
    for (int turn = 0; turn < 4; ++turn) {
      const int which = rank == 0 ? turn : 3 - turn;
      HcclCommConfig config = config_named(kinds[which].second);
      EXPECT_OK(HcclCreateSubCommConfig(&world, 2, ranks.data(), kinds[which].first, rank, &config,
                                        &groups[which]));
    }
    // Each group has a stream, so that crossed groups give wrong sums instead of waiting.
    std::array<int32_t, 4> values{1, 10, 100, 1000};
    std::array<aclrtStream, 4> streams{};
    for (int which = 0; which < 4; ++which) {
      EXPECT_OK(aclrtCreateStream(&streams[which]));
      EXPECT_OK(HcclAllReduce(&values[which], &values[which], 1, HCCL_DATA_TYPE_INT32,
                              HCCL_REDUCE_SUM, groups[which], streams[which]));
    }
    for (int which = 0; which < 4; ++which) {
      EXPECT_OK(aclrtSynchronizeStream(streams[which]));
      EXPECT_OK(aclrtDestroyStream(streams[which]));
      EXPECT_OK(HcclCommDestroy(groups[which]));
    }
    EXPECT_THAT(values, ElementsAre(2, 20, 200, 2000));
  });
}

TEST(HcclCommunicators, ARankOfAnotherWorldAtTheSameAddressIsNamed) {
  const TempDir dir;
  const Variable timeout("HCCL_CONNECT_TIMEOUT", "1");
  const std::string table = write_table(dir, 2);
  const std::string other_devices =
      dir.write("other.json",
                boost::replace_all_copy(read_file(table), R"("device_id": )", R"("device_id": 1)"));
  for (const bool by_name : {true, false}) {
    on_threads(2, [&](int rank) {
      HcclCommConfig config = config_named(by_name && rank == 1 ? "second" : "first");
      const std::string& path = by_name || rank == 0 ? table : other_devices;
      HcclComm comm = nullptr;
      EXPECT_EQ(HcclCommInitClusterInfoConfig(path.c_str(), rank, &config, &comm),
                HCCL_E_TCP_CONNECT);
      EXPECT_THAT(recent_error(), HasSubstr(fmt::format("could not reach rank {}", 1 - rank)));
    });
  }
}

TEST(HcclCommunicators, AMemberThatMakesAnotherGroupIsNamed) {
  const Variable timeout("HCCL_CONNECT_TIMEOUT", "2");
  std::barrier both(2);
  on_hccl_ranks(2, [&](uint32_t rank, HcclComm world) {
    std::array<uint32_t, 2> ranks{rank, 1 - rank};
    HcclComm group = nullptr;
    EXPECT_OK(HcclCreateSubCommConfig(&world, 2, ranks.data(), 1, 0, nullptr, &group));
    EXPECT_OK(HcclBarrier(group, nullptr));
    EXPECT_EQ(aclrtSynchronizeStream(nullptr), ACL_ERROR_FAILURE);
    EXPECT_THAT(recent_error(), HasSubstr("is alive, but has not made this communicator"));
    EXPECT_OK(HcclCommDestroy(group));
    both.arrive_and_wait();
  });
}

TEST(HcclCommunicators, ADisagreementFailsAllUntilTheyResume) {
  on_hccl_ranks(4, [](uint32_t rank, HcclComm comm) {
    int32_t value = 0;
    EXPECT_OK(HcclBroadcast(&value, 1, HCCL_DATA_TYPE_INT32, rank == 3 ? 3 : 0, comm, nullptr));
    EXPECT_EQ(aclrtSynchronizeStream(nullptr), ACL_ERROR_FAILURE);
    EXPECT_THAT(recent_error(), HasSubstr("rank 3 called Broadcast on 1 i32 elements with root 3"));
    EXPECT_EQ(async_error(comm), HCCL_E_PARA);
    EXPECT_EQ(HcclBarrier(comm, nullptr), HCCL_E_PARA);
    EXPECT_OK(HcclCommResume(comm));
    EXPECT_OK(async_error(comm));
    EXPECT_EQ(sum_over(comm, 1), 4);

    EXPECT_OK(rank == 0 ? HcclSend(&value, 1, HCCL_DATA_TYPE_INT32, 1, comm, nullptr)
                        : HcclBarrier(comm, nullptr));
    EXPECT_EQ(aclrtSynchronizeStream(nullptr), ACL_ERROR_FAILURE);
    EXPECT_THAT(recent_error(),
                AllOf(HasSubstr("rank 0 called Send"), HasSubstr("called Barrier")));
  });
}

TEST(HcclCommunicators, SuspendingEndsAnOperationThatWaits) {
  std::barrier both(2);
  on_hccl_ranks(2, [&](uint32_t rank, HcclComm comm) {
    both.arrive_and_wait();
    if (rank == 0) {
      EXPECT_OK(HcclBarrier(comm, nullptr));
    }
    EXPECT_OK(HcclCommSuspend(comm));
    aclrtEvent event = nullptr;
    EXPECT_OK(aclrtCreateEvent(&event));
    EXPECT_OK(aclrtRecordEvent(event, nullptr));
    EXPECT_EQ(aclrtSynchronizeEvent(event), rank == 0 ? ACL_ERROR_FAILURE : ACL_SUCCESS);
    EXPECT_OK(aclrtDestroyEvent(event));
    EXPECT_EQ(HcclBarrier(comm, nullptr), HCCL_E_SUSPENDING);
    EXPECT_EQ(async_error(comm), HCCL_E_SUSPENDING);
    EXPECT_OK(HcclCommResume(comm));
    EXPECT_EQ(sum_over(comm, 1), 2);
  });
}

TEST(HcclCommunicators, APeerThatNeverCallsIsNamed) {
  const Variable timeout("HCCL_EXEC_TIMEOUT", "1.5");
  std::barrier both(2);
  on_hccl_ranks(2, [&](uint32_t rank, HcclComm comm) {
    if (rank == 0) {
      EXPECT_OK(HcclBarrier(comm, nullptr));
      EXPECT_EQ(aclrtSynchronizeStream(nullptr), ACL_ERROR_FAILURE);
      EXPECT_THAT(recent_error(), HasSubstr("waited 1.5 s for rank 1, which is alive"));
      EXPECT_EQ(async_error(comm), HCCL_E_TIMEOUT);
    }
    both.arrive_and_wait();
  });
}

TEST(HcclCommunicators, AConfigIsReadNoFurtherThanItsSize) {
  const Variable loopback("HCCL_IF_IP", "127.0.0.1");
  const auto name_with = [](const HcclCommConfig& config) -> std::string {
    HcclRootInfo root;
    HcclComm comm = nullptr;
    std::array<char, COMM_NAME_MAX_LENGTH> name{};
    EXPECT_OK(HcclGetRootInfo(&root));
    if (HcclCommInitRootInfoConfig(1, &root, 0, &config, &comm) == HCCL_E_PARA)
      return recent_error();
    EXPECT_OK(HcclGetCommName(comm, name.data()));
    EXPECT_OK(HcclCommDestroy(comm));
    return name.data();
  };
  HcclCommConfig config;
  HcclCommConfigInit(&config);
  std::memset(config.hcclCommName, 'x', sizeof(config.hcclCommName));
  EXPECT_EQ(name_with(config), std::string(127, 'x'));
  const size_t size = offsetof(HcclCommConfig, hcclCommName);
  std::memcpy(config.reserved, &size, sizeof(size));
  EXPECT_THAT(name_with(config), testing::StartsWith("braid-"));
  config.hcclBufferSize = 0;
  EXPECT_THAT(name_with(config), HasSubstr("hcclBufferSize is 0"));
  EXPECT_THAT(name_with({}), HasSubstr("magic"));
}

TEST(HcclCommunicators, ABadVariableIsNamed) {
  for (const char* name :
       {"HCCL_BUFFSIZE", "MS_DEV_HCCL_CONF", "HCCL_EXEC_TIMEOUT", "HCCL_CONNECT_TIMEOUT",
        "HCCL_DETERMINISTIC", "HCCL_OP_RETRY_ENABLE", "HCCL_OP_RETRY_PARAMS"}) {
    const Variable bad(name, "soon");
    int32_t device = 0;
    HcclComm comm = nullptr;
    EXPECT_EQ(HcclCommInitAll(1, &device, &comm), HCCL_E_PARA);
    EXPECT_THAT(recent_error(), HasSubstr(name));
  }
}

TEST(HcclCommunicators, AnswerTheSmallQuestions) {
  const Variable strict("HCCL_DETERMINISTIC", "Strict");
  HcclConfigValue value{};
  EXPECT_OK(HcclGetConfig(HCCL_DETERMINISTIC, &value));
  EXPECT_EQ(value.value, 2);
  EXPECT_OK(HcclSetConfig(HCCL_DETERMINISTIC, {1}));
  EXPECT_EQ(HcclSetConfig(HCCL_DETERMINISTIC, {7}), HCCL_E_PARA);
  EXPECT_OK(HcclGetConfig(HCCL_DETERMINISTIC, &value));
  EXPECT_EQ(value.value, 1);
  EXPECT_GT(HcclGetCommConfigCapability(), HCCL_COMM_CONFIG_COMM_NAME);
  EXPECT_STREQ(HcclGetErrorString(HCCL_E_OOM), "out of memory");
  EXPECT_STREQ(HcclGetErrorString(HCCL_E_RESERVED), "an unknown error");
  EXPECT_EQ(HcclSetGlobalCommInfo(0, 0, 1, 0, 1), HCCL_E_NOT_SUPPORT);
  on_hccl_ranks(2, [](uint32_t, HcclComm comm) {
    uint32_t rank = 0;
    bool backup = true;
    EXPECT_OK(HcclCommWorkingDevNicSet(comm, &rank, &backup, 1));
    EXPECT_EQ(sum_over(comm, 1), 2);
  });
}

}  // namespace
}  // namespace braid::test
