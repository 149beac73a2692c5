# Finds NCCL and what the emulator needs, and says where the back ends' libraries go.

set(backend_dir ${CMAKE_INSTALL_LIBDIR}/braid)
cmake_path(ABSOLUTE_PATH backend_dir BASE_DIRECTORY ${CMAKE_INSTALL_PREFIX}
           OUTPUT_VARIABLE backend_dir_from_bin)
cmake_path(RELATIVE_PATH backend_dir_from_bin BASE_DIRECTORY ${CMAKE_INSTALL_FULL_BINDIR})

if(braid_has_cuda)
  find_path(NCCL_INCLUDE_DIR nccl.h HINTS ${CUDAToolkit_INCLUDE_DIRS} ENV NCCL_HOME ENV NCCL_ROOT
            PATH_SUFFIXES include)
  find_library(NCCL_LIBRARY nccl HINTS ${CUDAToolkit_LIBRARY_DIR} ENV NCCL_HOME ENV NCCL_ROOT
               PATH_SUFFIXES lib)
  if(NCCL_INCLUDE_DIR AND NCCL_LIBRARY)
    set(braid_has_nccl ON)
  elseif(BRAID_TESTS AND NOT BRAID_CUDA STREQUAL AUTO)
    need(braid_has_nccl "NCCL, for the tests of the CUDA back end" "NVIDIA's libnccl-dev")
  else()
    message(WARNING "NCCL was not found, so GPUs will talk through the hosts' memory. Set NCCL_HOME.")
  endif()
  if(BRAID_TESTS AND braid_has_nccl)
    set(braid_has_emulator ON)
    find_package(Boost 1.74 CONFIG QUIET COMPONENTS context)
    need(Boost_FOUND "Boost.Context, for the emulator" libboost-context-dev)
  endif()
endif()

# A library that an earlier configuration left would not fit the new program.
set(backend_build_dir ${PROJECT_BINARY_DIR}/bin/${backend_dir_from_bin})
cmake_path(NORMAL_PATH backend_build_dir)
if(NOT braid_has_cuda)
  file(REMOVE ${backend_build_dir}/libbraid_cuda.so)
endif()
if(NOT braid_has_emulator)
  file(REMOVE ${backend_build_dir}/libbraid_cuda_emulated.so)
endif()
