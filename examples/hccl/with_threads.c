// Four threads, each a rank with a device of its own, sum their numbers.
//
//   cc with_threads.c -pthread $(pkg-config --cflags --libs braid-hccl) && ./a.out

#include <hccl/hccl.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>

enum { kRanks = 4 };

static HcclRootInfo root;

// The library has printed the cause.
static void check(int result) {
  if (result != 0) exit(1);
}

static void* run_rank(void* argument) {
  const int rank = *(int*)argument;
  HcclComm comm;
  aclrtStream stream;
  void* buffer;
  float value = (float)rank + 1;
  check(aclrtSetDevice(rank));
  check(HcclCommInitRootInfo(kRanks, &root, rank, &comm));
  check(aclrtCreateStream(&stream));
  check(aclrtMalloc(&buffer, sizeof(value), ACL_MEM_MALLOC_HUGE_FIRST));

  check(aclrtMemcpy(buffer, sizeof(value), &value, sizeof(value), ACL_MEMCPY_HOST_TO_DEVICE));
  check(HcclAllReduce(buffer, buffer, 1, HCCL_DATA_TYPE_FP32, HCCL_REDUCE_SUM, comm, stream));
  check(aclrtMemcpyAsync(&value, sizeof(value), buffer, sizeof(value), ACL_MEMCPY_DEVICE_TO_HOST,
                         stream));
  check(aclrtSynchronizeStream(stream));
  printf("rank %d has %g\n", rank, value);

  check(aclrtFree(buffer));
  check(aclrtDestroyStream(stream));
  check(HcclCommDestroy(comm));
  return NULL;
}

int main(void) {
  pthread_t threads[kRanks];
  int ranks[kRanks];
  check(aclInit(NULL));
  check(HcclGetRootInfo(&root));
  for (int rank = 0; rank < kRanks; ++rank) {
    ranks[rank] = rank;
    check(pthread_create(&threads[rank], NULL, run_rank, &ranks[rank]));
  }
  for (int rank = 0; rank < kRanks; ++rank) check(pthread_join(threads[rank], NULL));
  return aclFinalize();
}
