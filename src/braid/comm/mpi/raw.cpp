#include "braid/comm/mpi/raw.h"

#include <mpi.h>

#include "braid/device/pointer.h"

namespace braid::comm::mpi::raw {

Counts::Counts(Parts parts) {
  for (const Range part : parts) {
    sizes.push_back(static_cast<int>(part.size()));
    begins.push_back(static_cast<int>(part.begin));
  }
}

void all_reduce(Address input, Address output, int count) {
  MPI_Allreduce(pointer(input), pointer(output), count, MPI_FLOAT, MPI_SUM, MPI_COMM_WORLD);
}

void reduce(Address input, Address output, int count) {
  MPI_Reduce(pointer(input), pointer(output), count, MPI_FLOAT, MPI_SUM, 0, MPI_COMM_WORLD);
}

void broadcast(Address buffer, int count) {
  MPI_Bcast(pointer(buffer), count, MPI_FLOAT, 0, MPI_COMM_WORLD);
}

void scatter(Address whole, Address part, int count) {
  MPI_Scatter(pointer(whole), count, MPI_FLOAT, pointer(part), count, MPI_FLOAT, 0, MPI_COMM_WORLD);
}

void all_gather(Address part, Address whole, int count) {
  MPI_Allgather(pointer(part), count, MPI_FLOAT, pointer(whole), count, MPI_FLOAT, MPI_COMM_WORLD);
}

void all_gather_v(Address part, int count, Address whole, const Counts& parts) {
  MPI_Allgatherv(pointer(part), count, MPI_FLOAT, pointer(whole), parts.sizes.data(),
                 parts.begins.data(), MPI_FLOAT, MPI_COMM_WORLD);
}

void reduce_scatter(Address whole, Address part, int count) {
  MPI_Reduce_scatter_block(pointer(whole), pointer(part), count, MPI_FLOAT, MPI_SUM,
                           MPI_COMM_WORLD);
}

void reduce_scatter_v(Address whole, Address part, const Counts& parts) {
  MPI_Reduce_scatter(pointer(whole), pointer(part), parts.sizes.data(), MPI_FLOAT, MPI_SUM,
                     MPI_COMM_WORLD);
}

void all_to_all(Address input, Address output, int count) {
  MPI_Alltoall(pointer(input), count, MPI_FLOAT, pointer(output), count, MPI_FLOAT, MPI_COMM_WORLD);
}

void all_to_all_v(Address input, Address output, const Counts& parts) {
  MPI_Alltoallv(pointer(input), parts.sizes.data(), parts.begins.data(), MPI_FLOAT, pointer(output),
                parts.sizes.data(), parts.begins.data(), MPI_FLOAT, MPI_COMM_WORLD);
}

void send_receive(Address input, int to, Address output, int from, int count) {
  MPI_Sendrecv(pointer(input), count, MPI_FLOAT, to, 0, pointer(output), count, MPI_FLOAT, from, 0,
               MPI_COMM_WORLD, MPI_STATUS_IGNORE);
}

void barrier() { MPI_Barrier(MPI_COMM_WORLD); }

}  // namespace braid::comm::mpi::raw
