cmake_minimum_required(VERSION 3.25)
project(hccl_examples LANGUAGES C)

find_package(braid-hccl CONFIG REQUIRED)
find_package(Threads REQUIRED)
find_package(MPI REQUIRED COMPONENTS C)

add_executable(with_threads with_threads.c)
target_link_libraries(with_threads PRIVATE braid::hccl Threads::Threads)

add_executable(with_mpi with_mpi.c)
target_link_libraries(with_mpi PRIVATE braid::hccl MPI::MPI_C)
