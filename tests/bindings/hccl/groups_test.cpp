// Groups by name, and grouped calls.

#include <hccl/hcom.h>

#include <numeric>

#include "bindings/hccl/ranks.h"

namespace braid::test {
namespace {

uint32_t answer_of(HcclResult (*ask)(const char*, uint32_t*), const char* group) {
  uint32_t answer = UINT32_MAX;
  EXPECT_OK(ask(group, &answer));
  return answer;
}

TEST(HcomGroups, AreSubCommunicatorsOfTheWorld) {
  on_hccl_ranks(4, [](uint32_t rank, HcclComm world) {
    EXPECT_EQ(answer_of(HcomGetRankId, nullptr), rank);
    EXPECT_EQ(answer_of(HcomGetLocalRankSize, HCCL_WORLD_GROUP), 4);
    std::array<uint32_t, 2> own{rank % 2 + 2, rank % 2}, others{3 - rank % 2, 1 - rank % 2};
    const char* name = rank % 2 == 0 ? "evens" : "odds";
    EXPECT_EQ(HcomCreateGroup(name, 2, others.data()), HCCL_E_PARA);
    EXPECT_EQ(HcomCreateGroup(HCCL_WORLD_GROUP, 2, own.data()), HCCL_E_PARA);
    for (const bool by_name : {true, false}) {
      EXPECT_OK(HcomCreateGroup(name, 2, own.data()));
      EXPECT_EQ(HcomCreateGroup(name, 2, own.data()), HCCL_E_PARA);
      EXPECT_EQ(answer_of(HcomGetRankId, name), rank / 2);
      EXPECT_EQ(answer_of(HcomGetLocalRankId, name), rank / 2);
      EXPECT_EQ(answer_of(HcomGetRankSize, name), 2);
      uint32_t found = 0;
      EXPECT_OK(HcomGetWorldRankFromGroupRank(name, 1, &found));
      EXPECT_EQ(found, own[0]);
      EXPECT_OK(HcomGetGroupRankFromWorldRank(own[1], name, &found));
      EXPECT_EQ(found, 0);
      EXPECT_EQ(HcomGetWorldRankFromGroupRank(name, 2, &found), HCCL_E_PARA);
      EXPECT_EQ(HcomGetGroupRankFromWorldRank(others[0], name, &found), HCCL_E_PARA);

      HcclComm group = nullptr, same = nullptr;
      EXPECT_OK(HcomGetCommHandleByGroup(name, &group));
      EXPECT_OK(HcclCommGetHandleWithName(name, &same));
      EXPECT_EQ(group, same);
      EXPECT_EQ(sum_over(group, static_cast<int32_t>(rank)), own[0] + own[1]);
      EXPECT_OK(by_name ? HcomDestroyGroup(name) : HcomDestroy());
      EXPECT_EQ(HcomGetRankId(name, &found), HCCL_E_NOT_FOUND);
      EXPECT_EQ(sum_over(world, 1), 4);
      EXPECT_EQ(HcclCommGetHandleWithName(name, &same), HCCL_E_NOT_FOUND);
      EXPECT_EQ(sum_over(world, 1), 4);
    }
    EXPECT_EQ(HcomDestroyGroup(HCCL_WORLD_GROUP), HCCL_E_PARA);
    EXPECT_EQ(HcomExecInitialize(), HCCL_E_NOT_SUPPORT);
    EXPECT_EQ(HcomExecFinalize(), HCCL_E_NOT_SUPPORT);
  });
}

TEST(HcclGroupedCalls, LetEveryRankSendBeforeItReceives) {
  on_hccl_ranks(3, [](uint32_t rank, HcclComm comm) {
    std::array<aclrtStream, 2> streams{};
    for (aclrtStream& stream : streams) EXPECT_OK(aclrtCreateStream(&stream));
    std::array<uint32_t, 3> sent{}, received{};
    std::iota(sent.begin(), sent.end(), 10 * rank);
    uint32_t sum = rank;
    bool is_open = false;
    EXPECT_OK(HcclGroupStart());
    for (uint32_t peer = 0; peer < 3; ++peer) {
      EXPECT_OK(HcclGroupStart());
      EXPECT_OK(HcclSend(&sent[peer], 1, HCCL_DATA_TYPE_UINT32, peer, comm, streams[0]));
      EXPECT_OK(HcclRecv(&received[peer], 1, HCCL_DATA_TYPE_UINT32, peer, comm, streams[1]));
      if (peer == rank) {
        EXPECT_OK(
            HcclAllReduce(&sum, &sum, 1, HCCL_DATA_TYPE_UINT32, HCCL_REDUCE_SUM, comm, streams[0]));
      }
      EXPECT_OK(HcclGroupEnd());
    }
    EXPECT_EQ(HcclBarrier(comm, &sum), HCCL_E_PARA);
    EXPECT_OK(HcclGroupStatusGet(&is_open));
    EXPECT_TRUE(is_open);
    EXPECT_OK(HcclGroupEnd());
    EXPECT_OK(aclrtSynchronizeStream(streams[1]));
    EXPECT_THAT(received, ElementsAre(rank, 10 + rank, 20 + rank));
    EXPECT_EQ(sum, 3);
    EXPECT_EQ(HcclGroupEnd(), HCCL_E_PARA);
    for (aclrtStream stream : streams) EXPECT_OK(aclrtDestroyStream(stream));
  });
}

TEST(HcclGroupedCalls, LetOneThreadJoinAsSeveralRanks) {
  const Variable loopback("HCCL_IF_IP", "127.0.0.1");
  HcclRootInfo root;
  EXPECT_OK(HcclGetRootInfo(&root));
  std::array<HcclComm, 2> comms{};
  std::array<int32_t, 2> values{3, 4};
  EXPECT_OK(HcclGroupStart());
  for (const int rank : {1, 0}) {
    EXPECT_OK(aclrtSetDevice(rank));
    EXPECT_OK(HcclCommInitRootInfo(2, &root, rank, &comms[rank]));
  }
  ASSERT_EQ(HcclGroupEnd(), HCCL_SUCCESS);
  for (const int rank : {0, 1}) {
    EXPECT_OK(HcclAllReduce(&values[rank], &values[rank], 1, HCCL_DATA_TYPE_INT32, HCCL_REDUCE_SUM,
                            comms[rank], nullptr));
  }
  for (HcclComm comm : comms) EXPECT_OK(HcclCommDestroy(comm));
  EXPECT_THAT(values, testing::Each(7));
}

}  // namespace
}  // namespace braid::test
