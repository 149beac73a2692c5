// Ranks that mpirun starts gather parts of unequal size. MPI only passes the root info round.
//
//   mpicc with_mpi.c $(pkg-config --cflags --libs braid-hccl) && mpirun -np 3 ./a.out

#include <hccl/hccl.h>
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>

// The library has printed the cause.
static void check(int result) {
  if (result != 0) MPI_Abort(MPI_COMM_WORLD, 1);
}

int main(int argc, char** argv) {
  int rank, ranks;
  MPI_Init(&argc, &argv);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &ranks);

  HcclRootInfo root;
  HcclComm comm;
  aclrtStream stream;
  if (rank == 0) check(HcclGetRootInfo(&root));
  MPI_Bcast(&root, HCCL_ROOT_INFO_BYTES, MPI_CHAR, 0, MPI_COMM_WORLD);
  check(HcclCommInitRootInfo(ranks, &root, rank, &comm));
  check(aclrtCreateStream(&stream));

  // Rank r gives its number r times, so rank 0 gives nothing.
  uint64_t counts[ranks], places[ranks], total = 0;
  for (int r = 0; r < ranks; ++r) {
    counts[r] = r;
    places[r] = total;
    total += r;
  }
  int32_t* whole = calloc(total + 1, sizeof(int32_t));
  int32_t* part = whole + places[rank];
  for (int i = 0; i < rank; ++i) part[i] = rank;

  check(HcclAllGatherV(part, rank, whole, counts, places, HCCL_DATA_TYPE_INT32, comm, stream));
  MPI_Barrier(MPI_COMM_WORLD);  // The program's own MPI calls go on beside it.
  check(aclrtSynchronizeStream(stream));

  if (rank == 0) {
    printf("gathered:");
    for (uint64_t i = 0; i < total; ++i) printf(" %d", whole[i]);
    printf("\n");
  }
  free(whole);
  check(HcclCommDestroy(comm));
  check(aclrtDestroyStream(stream));
  return MPI_Finalize();
}
