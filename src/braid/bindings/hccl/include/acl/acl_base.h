/* ACL's codes and handles. */

#ifndef BRAID_ACL_BASE_H
#define BRAID_ACL_BASE_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef int aclError;

#define ACL_SUCCESS 0
#define ACL_ERROR_NONE 0
#define ACL_ERROR_INVALID_PARAM 100000
#define ACL_ERROR_REPEAT_INITIALIZE 100002 /* Braid never returns it. */
#define ACL_ERROR_BAD_ALLOC 200000
#define ACL_ERROR_FEATURE_UNSUPPORTED 200006
#define ACL_ERROR_RT_MEMORY_ALLOCATION 207001 /* From aclrtMallocPhysical. */
#define ACL_ERROR_FAILURE 500001              /* Such as a collective that failed on the stream. */
#define ACL_ERROR_RT_STREAM_SYNC_TIMEOUT 507046

/* A queue of work that runs in order. Null is the device's default stream. */
typedef void* aclrtStream;
typedef void* aclrtEvent;
typedef void* aclrtContext;

/* "BraidCPU", which is the name of no Ascend chip. */
const char* aclrtGetSocName(void);

#ifdef __cplusplus
}
#endif

#endif
