// Today's config, HCCL's variables, and ACL's contexts and modes.

#include <acl/acl_prof.h>

#include <barrier>
#include <cstring>

#include "bindings/hccl/ranks.h"
#include "support/files.h"

namespace braid::test {
namespace {

HcclCommConfig usual_config() {
  HcclCommConfig config;
  HcclCommConfigInit(&config);
  return config;
}

/// The error in making a communicator of one rank, or "".
std::string error_with(const HcclCommConfig& config) {
  const Variable loopback("HCCL_IF_IP", "127.0.0.1");
  HcclRootInfo root;
  HcclComm comm = nullptr;
  if (HcclGetRootInfo(&root) != HCCL_SUCCESS ||
      HcclCommInitRootInfoConfig(1, &root, 0, &config, &comm) != HCCL_SUCCESS)
    return recent_error();
  EXPECT_OK(HcclCommDestroy(comm));
  return "";
}

TEST(HcclSettings, AConfigsTimeoutEndsAWaitAndAStreamMayStopThere) {
  std::barrier both(2);
  on_hccl_ranks(2, [&](uint32_t rank, HcclComm world) {
    HcclCommConfig config = usual_config();
    config.hcclExecTimeOut = 1;
    std::array<uint32_t, 2> ranks{0, 1};
    HcclComm hasty = nullptr;
    aclrtStream stream = nullptr;
    char byte = 0;
    EXPECT_OK(HcclCreateSubCommConfig(&world, 2, ranks.data(), 1, rank, &config, &hasty));
    EXPECT_OK(aclrtCreateStream(&stream));
    EXPECT_OK(aclrtSetStreamFailureMode(stream, ACL_STOP_ON_FAILURE));
    if (rank == 0) {
      EXPECT_OK(HcclBarrier(hasty, stream));
      EXPECT_OK(aclrtMemsetAsync(&byte, 1, 1, 1, stream));
      EXPECT_OK(HcclBarrier(world, stream));
      for (HcclResult error = HCCL_SUCCESS; error == HCCL_SUCCESS;)  // Polling puts off no timeout.
        EXPECT_OK(HcclGetCommAsyncError(hasty, &error));
      EXPECT_EQ(aclrtSynchronizeStreamWithTimeout(stream, -1), ACL_ERROR_FAILURE);
      EXPECT_EQ(async_error(hasty), HCCL_E_TIMEOUT);
      EXPECT_EQ(async_error(world), HCCL_E_REMOTE);
      EXPECT_EQ(byte, 0);
    }
    both.arrive_and_wait();
    EXPECT_OK(aclrtDestroyStream(stream));
    EXPECT_OK(HcclCommDestroy(hasty));
  });
}

TEST(HcclSettings, ABadFieldIsNamedUnlessTheConfigIsTooOldToHaveIt) {
  HcclCommConfig config = usual_config();
  std::strcpy(config.hcclRetryParams, "MaxCount:3");
  EXPECT_THAT(error_with(config), HasSubstr("hcclRetryParams=MaxCount:3"));
  std::strcpy(config.hcclRetryEnable, "L1:2");
  EXPECT_THAT(error_with(config), HasSubstr("hcclRetryEnable=L1:2"));
  config.hcclExecTimeOut = -7;
  EXPECT_THAT(error_with(config), HasSubstr("hcclExecTimeOut is -7"));
  for (const size_t size : {312, 320}) {
    std::memcpy(config.reserved, &size, sizeof(size));
    EXPECT_EQ(error_with(config), "");
  }
}

TEST(HcclSettings, WhatIsIgnoredIsSaidOnce) {
  const Variable variable("HCCL_RDMA_TC", "4");
  HcclCommConfig config = usual_config();
  std::strcpy(config.hcclAlgo, "level0:NA;level1:ring");
  testing::internal::CaptureStderr();
  for (int i = 0; i < 2; ++i) EXPECT_EQ(error_with(config), "");
  const std::string log = testing::internal::GetCapturedStderr();
  EXPECT_THAT(log,
              AllOf(HasSubstr("ignores HCCL_RDMA_TC"), HasSubstr("ignores the config's hcclAlgo")));
  EXPECT_EQ(std::ranges::count(log, '\n'), 2) << log;
}

TEST(HcclSettings, AWhiteListMustHoldTheRank) {
  const TempDir dir;
  const Variable on("HCCL_WHITELIST_DISABLE", "0");
  EXPECT_THAT(error_with(usual_config()), HasSubstr("needs HCCL_WHITELIST_FILE"));
  const auto error_for = [&](const char* text) {
    const Variable file("HCCL_WHITELIST_FILE", dir.write("list", text));
    return error_with(usual_config());
  };
  EXPECT_EQ(error_for(R"({"host_ip": ["192.0.2.1", " 127.0.0.1"], "device_ip": []})"), "");
  EXPECT_THAT(error_for(R"({"host_ip": ["192.0.2.1"]})"), HasSubstr("127.0.0.1, is not in"));
  EXPECT_THAT(error_for(R"({"host_ip": ["localhost"]})"), HasSubstr("host_ip is localhost"));
  EXPECT_THAT(error_for(R"({"hosts": []})"), HasSubstr("host_ip is missing"));
}

TEST(Acl, AnEventCanHoldAStreamUntilItIsRecorded) {
  aclrtStream stream = nullptr;
  aclrtEvent event = nullptr;
  EXPECT_EQ(aclrtCreateEventWithFlag(&event, 0x40), ACL_ERROR_FEATURE_UNSUPPORTED);
  EXPECT_OK(aclrtCreateStream(&stream));
  EXPECT_OK(aclrtCreateEventWithFlag(&event, ACL_EVENT_SYNC));
  for (int i = 0; i < 20; ++i) {
    EXPECT_OK(aclrtRecordEvent(event, nullptr));
    EXPECT_OK(aclrtStreamWaitEvent(stream, event));
    EXPECT_OK(aclrtResetEvent(event, stream));
  }
  EXPECT_OK(aclrtSynchronizeStream(stream));
  for (const bool is_recorded : {true, true, false}) {
    EXPECT_OK(aclrtStreamWaitEvent(stream, event));
    EXPECT_OK(aclrtResetEvent(event, stream));
    EXPECT_EQ(aclrtSynchronizeStreamWithTimeout(stream, 20), ACL_ERROR_RT_STREAM_SYNC_TIMEOUT);
    EXPECT_OK(is_recorded ? aclrtRecordEvent(event, nullptr) : aclrtDestroyEvent(event));
    EXPECT_OK(aclrtSynchronizeStreamWithTimeout(stream, 60'000));
  }
  EXPECT_OK(aclrtDestroyStream(stream));
}

TEST(Acl, AContextChoosesItsDevice) {
  aclrtContext standard = nullptr, made = nullptr, current = nullptr;
  int32_t device = -1;
  EXPECT_OK(aclrtSetDevice(0));
  EXPECT_OK(aclrtGetCurrentContext(&standard));
  EXPECT_OK(aclrtCreateContext(&made, 3));
  on_threads(1, [&](int) {
    EXPECT_OK(aclrtSetCurrentContext(made));
    EXPECT_OK(aclrtGetDevice(&device));
    EXPECT_OK(aclrtGetCurrentContext(&current));
  });
  EXPECT_EQ(std::pair(device, current), std::pair(3, made));
  EXPECT_EQ(aclrtDestroyContext(standard), ACL_ERROR_INVALID_PARAM);
  EXPECT_OK(aclrtDestroyContext(made));
  EXPECT_EQ(aclrtSetCurrentContext(made), ACL_ERROR_INVALID_PARAM);
  EXPECT_OK(aclrtSetCurrentContext(standard));
}

TEST(Acl, RefusesWhatItCannotDo) {
  EXPECT_THAT(aclrtGetSocName(), Not(HasSubstr("Ascend")));
  EXPECT_OK(aclrtSetDeviceSatMode(ACL_RT_OVERFLOW_MODE_INFNAN));
  EXPECT_EQ(aclprofCreateConfig(nullptr, 0, ACL_AICORE_NONE, nullptr, 0), nullptr);
  EXPECT_THAT((std::array{aclrtSetDeviceSatMode(ACL_RT_OVERFLOW_MODE_SATURATION),
                          aclprofInit(".", 1), aclprofStart(nullptr), aclprofStop(nullptr),
                          aclprofDestroyConfig(nullptr), aclprofFinalize()}),
              testing::Each(ACL_ERROR_FEATURE_UNSUPPORTED));
}

}  // namespace
}  // namespace braid::test
