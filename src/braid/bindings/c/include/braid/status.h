/* How libbraid's functions report a failure. None of them prints, aborts or throws. */

#ifndef BRAID_STATUS_H
#define BRAID_STATUS_H

#ifdef __cplusplus
extern "C" {
#endif

typedef enum braid_status {
  BRAID_OK = 0,
  BRAID_BAD_ARGUMENT = 1, /* Nothing has been written. */
  BRAID_WRONG_PLAN = 2,   /* From braid_plan_validate. */
  BRAID_NO_MEMORY = 3,
  BRAID_INTERNAL_ERROR = 4,
  BRAID_DEVICE_ERROR = 5 /* No CUDA in this build, no GPU that it can use, or a launch failed. */
} braid_status;

/* Why this thread's last call failed; empty if it did not. It lasts until the thread's next call.
 */
const char* braid_last_error(void);

#ifdef __cplusplus
}
#endif

#endif
