/* HCCL's communicators. docs/hccl.md is the manual. */

#ifndef BRAID_HCCL_COMM_H
#define BRAID_HCCL_COMM_H

#include <acl/acl.h>
#include <hccl/hccl_types.h>
#include <stdbool.h>
#include <string.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Making communicators. The first four return once every rank has called. */

/* One rank calls this, stays alive until all have joined, and copies the result to them. */
HcclResult HcclGetRootInfo(HcclRootInfo* rootInfo);
HcclResult HcclCommInitRootInfo(uint32_t nRanks, const HcclRootInfo* rootInfo, uint32_t rank,
                                HcclComm* comm);
HcclResult HcclCommInitRootInfoConfig(uint32_t nRanks, const HcclRootInfo* rootInfo, uint32_t rank,
                                      const HcclCommConfig* config, HcclComm* comm);

/* `clusterInfo` is a rank table's path. Null or empty means RANK_TABLE_FILE. */
HcclResult HcclCommInitClusterInfo(const char* clusterInfo, uint32_t rank, HcclComm* comm);
HcclResult HcclCommInitClusterInfoConfig(const char* clusterInfo, uint32_t rank,
                                         HcclCommConfig* config, HcclComm* comm);

/* All ranks at once, in this process: comms[i] is rank i, on devices[i]. */
HcclResult HcclCommInitAll(uint32_t ndev, int32_t* devices, HcclComm* comms);

/* Rank i of the result is rankIds[i] of *comm. Others need not call; they may, with null rankIds
 * and a subCommId of 0xffffffff, and get a null *subComm. */
HcclResult HcclCreateSubCommConfig(HcclComm* comm, uint32_t rankNum, uint32_t* rankIds,
                                   uint64_t subCommId, uint32_t subCommRankId,
                                   HcclCommConfig* config, HcclComm* subComm);

static inline void HcclCommConfigInit(HcclCommConfig* config) {
  const size_t size = sizeof(HcclCommConfig);
  const uint32_t words[2] = {HCCL_COMM_CONFIG_MAGIC_WORD, HCCL_COMM_CONFIG_VERSION};
  if (!config) return;
  memset(config, 0, size);
  memcpy(config->reserved, &size, sizeof(size));
  memcpy(config->reserved + sizeof(size), words, sizeof(words));
  config->hcclBufferSize = HCCL_COMM_BUFFSIZE_CONFIG_NOT_SET;
  config->hcclDeterministic = HCCL_COMM_DETERMINISTIC_CONFIG_NOT_SET;
  config->hcclRdmaTrafficClass = HCCL_COMM_TRAFFIC_CLASS_CONFIG_NOT_SET;
  config->hcclRdmaServiceLevel = HCCL_COMM_SERVICE_LEVEL_CONFIG_NOT_SET;
  config->hcclExecTimeOut = HCCL_COMM_EXECTIMEOUT_CONFIG_NOT_SET;
  config->hcclQos = HCCL_COMM_QOS_CONFIG_NOT_SET;
  config->hcclSymWinMaxMemSizePerRank = HCCL_DEFAULT_SYMMETRIC_MEMORY_STRIDE;
  config->hcclChannelSqDepth = HCCL_COMM_SQ_DEPTH_CONFIG_NOT_SET;
}

/* Managing them. */

/* Waits for the communicator's queued operations. To abandon those, suspend it first. */
HcclResult HcclCommDestroy(HcclComm comm);
/* Fails the queued operations, and refuses new ones. */
HcclResult HcclCommSuspend(HcclComm comm);
/* Every rank calls it, after a suspension or a failure. It clears errors and reconnects. */
HcclResult HcclCommResume(HcclComm comm);
/* Every rank calls it with the same arguments. It moves each link that touches a listed rank. */
HcclResult HcclCommWorkingDevNicSet(HcclComm comm, uint32_t* ranks, bool* useBackup,
                                    uint32_t nRanks);

HcclResult HcclGetRankId(HcclComm comm, uint32_t* rank);
HcclResult HcclGetRankSize(HcclComm comm, uint32_t* rankSize);
/* `commName` needs room for COMM_NAME_MAX_LENGTH bytes. */
HcclResult HcclGetCommName(HcclComm comm, char* commName);
/* The oldest communicator of that name on the thread's device, or else the only one in the process.
 */
HcclResult HcclCommGetHandleWithName(const char* commName, HcclComm* comm);
/* The failure of a queued operation, or of a link, even an idle one. */
HcclResult HcclGetCommAsyncError(HcclComm comm, HcclResult* asyncError);
const char* HcclGetErrorString(HcclResult code);
/* How many of HcclCommConfigCapability's features are supported. */
uint32_t HcclGetCommConfigCapability(void);

/* Reductions are deterministic whatever this is set to. */
HcclResult HcclSetConfig(HcclConfig config, HcclConfigValue configValue);
HcclResult HcclGetConfig(HcclConfig config, HcclConfigValue* configValue);
/* Returns HCCL_E_NOT_SUPPORT. */
HcclResult HcclSetGlobalCommInfo(uint32_t masterIp, uint32_t masterPort, uint32_t totalRankSize,
                                 uint32_t nodeId, uint32_t localRankSize);

/* Grouped calls. A thread's operations between these two, which may nest, are queued at the last
 * HcclGroupEnd: first the collectives, and then all sends and receives of each communicator as one
 * batch. The communicators that it makes meanwhile are ready only then. */
HcclResult HcclGroupStart(void);
HcclResult HcclGroupEnd(void);
HcclResult HcclGroupStatusGet(bool* isGroupEnabled);

/* Registered memory. No operation needs it, so these only check their arguments and keep their
 * books. Alignments, offsets and flags must be 0, but a memory range's may be 1, and a symmetric
 * window's must be. */
HcclResult HcclCommSetMemoryRange(HcclComm comm, void* baseVirPtr, size_t size, size_t alignment,
                                  uint64_t flags);
HcclResult HcclCommUnsetMemoryRange(HcclComm comm, void* baseVirPtr);
HcclResult HcclCommActivateCommMemory(HcclComm comm, void* virPtr, size_t size, size_t offset,
                                      aclrtDrvMemHandle handle, uint64_t flags);
HcclResult HcclCommDeactivateCommMemory(HcclComm comm, void* virPtr);
HcclResult HcclCommRegister(HcclComm comm, void* addr, uint64_t size, void** handle, uint32_t flag);
HcclResult HcclCommDeregister(HcclComm comm, void* handle);
HcclResult HcclCommExchangeMem(HcclComm comm, void* handle, uint32_t* peerRanks,
                               uint32_t peerRankNum);
HcclResult HcclCommSymWinRegister(HcclComm comm, void* addr, uint64_t size,
                                  HcclCommSymWindow* winHandle, uint32_t flag);
HcclResult HcclCommSymWinDeregister(HcclCommSymWindow winHandle);
HcclResult HcclCommSymWinGet(HcclComm comm, void* ptr, size_t size, HcclCommSymWindow* winHandle,
                             size_t* offset);

#ifdef __cplusplus
}
#endif

#endif
