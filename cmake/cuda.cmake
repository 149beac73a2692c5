# Finds nvcc, and for the trainer cuBLASLt. Without them, all else still builds.

set(BRAID_CUDA AUTO CACHE STRING "Build the CUDA back end: ON, OFF, or AUTO, where nvcc is found")
set(CMAKE_CUDA_ARCHITECTURES "80-real;90" CACHE STRING "GPUs to compile for; later ones get PTX")

set(braid_has_cuda OFF)
if(BRAID_CUDA)
  include(CheckLanguage)
  if(NOT CMAKE_CUDA_COMPILER)  # It may have been installed since the last look.
    unset(CMAKE_CUDA_COMPILER CACHE)
    set(path $ENV{PATH})
    set(ENV{PATH} ${path}:/usr/local/cuda/bin)  # NVIDIA's packages leave it off the PATH.
    check_language(CUDA)
    set(ENV{PATH} ${path})
  endif()
  if(CMAKE_CUDA_COMPILER)  # To enable one that does not know sm_90 would end the whole build.
    execute_process(COMMAND ${CMAKE_CUDA_COMPILER} --version OUTPUT_VARIABLE nvcc_says)
  endif()
  if(nvcc_says MATCHES "release ([0-9]+)" AND CMAKE_MATCH_1 GREATER_EQUAL 12)
    enable_language(CUDA)
    set(CMAKE_CUDA20_STANDARD_COMPILE_OPTION -std=c++20)  # CMake knows it only from 3.25.2 on.
    set(CMAKE_CUDA_EXTENSIONS OFF)
    find_package(CUDAToolkit 12.0 QUIET)
  endif()
  if(CUDAToolkit_FOUND AND (BRAID_LIBRARY_ONLY OR TARGET CUDA::cublasLt))
    set(braid_has_cuda ON)
  elseif(NOT BRAID_CUDA STREQUAL AUTO)
    need(braid_has_cuda "CUDA 12 or later, with nvcc on the PATH and cuBLAS" "NVIDIA's cuda-toolkit")
  elseif(CMAKE_CUDA_COMPILER)
    message(WARNING "The CUDA back end is left out: it needs CUDA 12 or later, with cuBLAS.")
  endif()
endif()

# braid_cuda_kernels(NAME SOURCE...) compiles kernels for shared libraries. The runtime is static, so
# that those load on any machine, and need only the driver to run.
function(braid_cuda_kernels name)
  add_library(${name} OBJECT ${ARGN})
  target_include_directories(${name} PUBLIC ${PROJECT_SOURCE_DIR}/src)
  target_link_libraries(${name} PUBLIC CUDA::cudart_static)
  target_compile_options(${name} PRIVATE --expt-relaxed-constexpr -ftz=true
                         $<$<BOOL:${BRAID_WERROR}>:--Werror=all-warnings>)
  set_target_properties(${name} PROPERTIES CUDA_STANDARD 20 POSITION_INDEPENDENT_CODE ON UNITY_BUILD OFF)
endfunction()
