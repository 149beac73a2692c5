// Virtual and registered memory.

#include "bindings/hccl/ranks.h"

namespace braid::test {
namespace {

constexpr size_t kGranule = size_t{2} << 20;
constexpr aclrtPhysicalMemProp kOnDevice{ACL_MEM_HANDLE_TYPE_NONE,
                                         ACL_MEM_ALLOCATION_TYPE_PINNED,
                                         ACL_HBM_MEM_HUGE,
                                         {0, ACL_MEM_LOCATION_TYPE_DEVICE},
                                         0};

TEST(AclMemory, APhysicalBlockKeepsItsBytesWhereverItIsMapped) {
  aclrtPhysicalMemProp properties = kOnDevice;
  size_t granularity = 0, free = 0, total = 0;
  EXPECT_OK(aclrtMemGetAllocationGranularity(&properties, ACL_RT_MEM_ALLOC_GRANULARITY_MINIMUM,
                                             &granularity));
  EXPECT_EQ(granularity, kGranule);
  EXPECT_OK(aclrtGetMemInfo(ACL_HBM_MEM, &free, &total));
  EXPECT_THAT(free, AllOf(testing::Gt(kGranule), testing::Lt(total)));

  void* start = nullptr;
  aclrtDrvMemHandle block = nullptr;
  EXPECT_EQ(aclrtMallocPhysical(&block, 2 * total, &properties, 0), ACL_ERROR_RT_MEMORY_ALLOCATION);
  ASSERT_EQ(aclrtMallocPhysical(&block, 5, &properties, 0), ACL_SUCCESS);
  EXPECT_EQ(aclrtReserveMemAddress(&start, kGranule, 64, nullptr, 0),
            ACL_ERROR_FEATURE_UNSUPPORTED);
  ASSERT_EQ(aclrtReserveMemAddress(&start, 2 * kGranule, 0, nullptr, 1), ACL_SUCCESS);
  char* first = static_cast<char*>(start);
  ASSERT_EQ(aclrtMapMem(first, kGranule, 0, block, 0), ACL_SUCCESS);
  for (char* wrong : {first, first + 4096, first + 2 * kGranule})
    EXPECT_EQ(aclrtMapMem(wrong, kGranule, 0, block, 0), ACL_ERROR_INVALID_PARAM);
  EXPECT_OK(aclrtMemsetAsync(first, kGranule, 7, kGranule, nullptr));
  EXPECT_OK(aclrtSynchronizeStream(nullptr));
  EXPECT_EQ(aclrtReleaseMemAddress(start), ACL_ERROR_INVALID_PARAM);
  EXPECT_OK(aclrtUnmapMem(first));
  EXPECT_EQ(aclrtMapMem(first, 2 * kGranule, 0, block, 0), ACL_ERROR_INVALID_PARAM);
  ASSERT_EQ(aclrtMapMem(first + kGranule, kGranule, 0, block, 0), ACL_SUCCESS);
  EXPECT_EQ(first[2 * kGranule - 1], 7);
  EXPECT_OK(aclrtUnmapMem(first + kGranule));
  EXPECT_EQ(aclrtUnmapMem(first + kGranule), ACL_ERROR_INVALID_PARAM);
  EXPECT_OK(aclrtFreePhysical(block));
  EXPECT_EQ(aclrtFreePhysical(block), ACL_ERROR_INVALID_PARAM);
  EXPECT_OK(aclrtReleaseMemAddress(start));
}

TEST(HcclMemory, ActiveBlocksLieInARange) {
  on_hccl_ranks(1, [](uint32_t, HcclComm comm) {
    std::array<char, 100> bytes{};
    aclrtDrvMemHandle block = nullptr;
    EXPECT_OK(aclrtMallocPhysical(&block, 100, &kOnDevice, 0));
    EXPECT_EQ(HcclCommActivateCommMemory(comm, &bytes[10], 20, 0, block, 0), HCCL_E_PARA);
    EXPECT_EQ(HcclCommSetMemoryRange(comm, bytes.data(), 50, 0, 2), HCCL_E_NOT_SUPPORT);
    EXPECT_EQ(HcclCommSetMemoryRange(comm, nullptr, 50, 0, 0), HCCL_E_PTR);
    EXPECT_OK(HcclCommSetMemoryRange(comm, bytes.data(), 50, 0, 1));
    EXPECT_EQ(HcclCommSetMemoryRange(comm, &bytes[49], 50, 0, 0), HCCL_E_PARA);
    EXPECT_EQ(HcclCommActivateCommMemory(comm, &bytes[10], 41, 0, block, 0), HCCL_E_PARA);
    EXPECT_EQ(HcclCommActivateCommMemory(comm, &bytes[10], 40, 0, comm, 0), HCCL_E_PARA);
    EXPECT_OK(HcclCommActivateCommMemory(comm, &bytes[10], 40, 0, block, 0));
    EXPECT_EQ(HcclCommActivateCommMemory(comm, bytes.data(), 11, 0, block, 0), HCCL_E_PARA);
    EXPECT_EQ(HcclCommUnsetMemoryRange(comm, bytes.data()), HCCL_E_PARA);
    EXPECT_EQ(HcclCommDeactivateCommMemory(comm, bytes.data()), HCCL_E_PARA);
    EXPECT_OK(HcclCommDeactivateCommMemory(comm, &bytes[10]));
    EXPECT_OK(HcclCommUnsetMemoryRange(comm, bytes.data()));
    EXPECT_EQ(HcclCommUnsetMemoryRange(comm, bytes.data()), HCCL_E_PARA);
    EXPECT_OK(aclrtFreePhysical(block));
  });
}

TEST(HcclMemory, RegistrationsAndWindowsAreKeptApart) {
  on_hccl_ranks(2, [](uint32_t rank, HcclComm comm) {
    std::array<char, 100> bytes{};
    void* handle = nullptr;
    uint32_t peer = 1 - rank, stranger = 2;
    EXPECT_EQ(HcclCommRegister(comm, bytes.data(), 0, &handle, 0), HCCL_E_PARA);
    EXPECT_OK(HcclCommRegister(comm, bytes.data(), 100, &handle, 0));
    EXPECT_OK(HcclCommExchangeMem(comm, handle, &peer, 1));
    EXPECT_EQ(HcclCommExchangeMem(comm, handle, &stranger, 1), HCCL_E_PARA);
    EXPECT_EQ(HcclCommSymWinDeregister(handle), HCCL_E_PARA);
    EXPECT_OK(HcclCommDeregister(comm, handle));
    EXPECT_EQ(HcclCommExchangeMem(comm, handle, &peer, 1), HCCL_E_PARA);

    HcclCommSymWindow window = nullptr, found = nullptr;
    size_t offset = 0;
    EXPECT_EQ(HcclCommSymWinRegister(comm, bytes.data(), uint64_t{17} << 30, &window, 1),
              HCCL_E_PARA);
    EXPECT_OK(HcclCommSymWinRegister(comm, bytes.data(), 100, &window, 1));
    EXPECT_OK(HcclCommSymWinGet(comm, &bytes[30], 70, &found, &offset));
    EXPECT_EQ(std::pair(found, offset), std::pair(window, size_t{30}));
    EXPECT_OK(HcclCommSymWinDeregister(window));
    EXPECT_EQ(HcclCommSymWinGet(comm, &bytes[30], 70, &found, &offset), HCCL_E_PARA);
  });
}

}  // namespace
}  // namespace braid::test
