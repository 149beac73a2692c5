/* The part of the ACL runtime that HCCL programs need, on Braid's CPU device. */

#ifndef BRAID_ACL_H
#define BRAID_ACL_H

#include <acl/acl_rt.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Neither is needed, either may be repeated, and the path is not read. */
aclError aclInit(const char* configPath);
aclError aclFinalize(void);

/* The message of this thread's last failed ACL or HCCL call, or null. */
const char* aclGetRecentErrMsg(void);

#ifdef __cplusplus
}
#endif

#endif
