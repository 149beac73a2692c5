# libbraid_cuda.so, which braid loads when it is asked for a GPU.

set(braid_cuda_dir ${CMAKE_CURRENT_LIST_DIR} CACHE INTERNAL "")

# braid_cuda_library(NAME KERNELS...) adds the host code, which the emulator's library shares.
function(braid_cuda_library name)
  file(GLOB host CONFIGURE_DEPENDS ${braid_cuda_dir}/*.cpp)
  if(NOT braid_has_nccl)
    list(FILTER host EXCLUDE REGEX /nccl_)
  endif()
  add_library(${name} SHARED ${host} ${ARGN}
              ${PROJECT_SOURCE_DIR}/src/braid/comm/collectives/tree_collectives.cpp)
  target_link_libraries(${name} PRIVATE braid_backend_cuda_tiling)
  target_include_directories(${name} SYSTEM PUBLIC ${CUDAToolkit_INCLUDE_DIRS}
                             $<$<BOOL:${braid_has_nccl}>:${NCCL_INCLUDE_DIR}>)
  target_compile_definitions(${name} PUBLIC BRAID_HAS_NCCL=$<BOOL:${braid_has_nccl}>)
  target_link_options(${name} PRIVATE LINKER:-Bsymbolic LINKER:-z,nodelete)
  set_target_properties(${name} PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${backend_build_dir})
endfunction()

file(GLOB_RECURSE kernels CONFIGURE_DEPENDS ${braid_cuda_dir}/*.cu)
list(FILTER kernels EXCLUDE REGEX /kernels/mhc/)  # libbraid shares those.
braid_cuda_kernels(braid_cuda_kernels ${kernels})
braid_cuda_library(braid_cuda)
target_link_libraries(braid_cuda PRIVATE braid_cuda_kernels braid_mhc_cuda_kernels CUDA::cublasLt
                      $<$<BOOL:${braid_has_nccl}>:${NCCL_LIBRARY}>)
target_link_options(braid_cuda PRIVATE LINKER:-z,defs)
set_target_properties(braid_cuda PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON)
