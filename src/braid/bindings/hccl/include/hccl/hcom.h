/* Groups by name. Null or HCCL_WORLD_GROUP is the oldest communicator of the thread's device that
 * was not split from another. */

#ifndef BRAID_HCOM_H
#define BRAID_HCOM_H

#include <hccl/hccl.h>

#ifdef __cplusplus
extern "C" {
#endif

#define HCCL_WORLD_GROUP "hccl_world_group"

/* Only members call it, in any order of the ranks. Their ranks in the group rise with those in the
 * world. */
HcclResult HcomCreateGroup(const char* group, uint32_t rankNum, uint32_t* rankIds);
HcclResult HcomDestroyGroup(const char* group);
/* Destroys all groups of the thread's device, but not the world. */
HcclResult HcomDestroy(void);
/* The handle serves HCCL's operations. */
HcclResult HcomGetCommHandleByGroup(const char* group, HcclComm* comm);

HcclResult HcomGetRankId(const char* group, uint32_t* rankId);
HcclResult HcomGetRankSize(const char* group, uint32_t* rankSize);
/* Among the group's ranks on this server. Without a rank table, a server is an address. */
HcclResult HcomGetLocalRankId(const char* group, uint32_t* localRankId);
HcclResult HcomGetLocalRankSize(const char* group, uint32_t* localRankSize);
HcclResult HcomGetWorldRankFromGroupRank(const char* group, uint32_t groupRank,
                                         uint32_t* worldRank);
HcclResult HcomGetGroupRankFromWorldRank(uint32_t worldRank, const char* group,
                                         uint32_t* groupRank);

/* The graph engine's executor. Both return HCCL_E_NOT_SUPPORT. */
HcclResult HcomExecInitialize(void);
HcclResult HcomExecFinalize(void);

#ifdef __cplusplus
}
#endif

#endif
