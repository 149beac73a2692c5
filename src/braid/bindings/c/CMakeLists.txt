# libbraid, and the parts of Braid that it shares with the trainer. They need only Highway, fmt and
# OpenMP, and for GPUs nvcc, so they can be built alone.

function(shared_part name)
  add_library(${name} STATIC EXCLUDE_FROM_ALL ${ARGN})
  target_include_directories(${name} PUBLIC ${PROJECT_SOURCE_DIR}/src)
  target_link_libraries(${name} PUBLIC fmt::fmt)
  # Hidden, so that being fit for a shared library costs no inlining.
  set_target_properties(${name} PROPERTIES POSITION_INDEPENDENT_CODE ON CXX_VISIBILITY_PRESET hidden)
endfunction()

set(cpu ../../backend/cpu)
file(GLOB sources CONFIGURE_DEPENDS ${cpu}/kernels/mhc/*.cpp ${cpu}/kernels/sums.cpp ${cpu}/threads.cpp)
shared_part(braid_mhc_kernels ${sources})
target_link_libraries(braid_mhc_kernels PUBLIC hwy::hwy PRIVATE OpenMP::OpenMP_CXX)
set_target_properties(braid_mhc_kernels PROPERTIES UNITY_BUILD OFF)  # Highway includes a file again.
# The kernels are compiled for these targets, and choose among them at run time. They keep vectors
# in arrays, which rules out SVE; every further target adds to the build time.
target_compile_definitions(braid_mhc_kernels PUBLIC
  "HWY_DISABLED_TARGETS=(~(HWY_AVX3|HWY_AVX2|HWY_NEON|HWY_EMU128|HWY_SCALAR))")

file(GLOB sources CONFIGURE_DEPENDS ../../planner/*.cpp)
shared_part(braid_planner ${sources})

set(script ${CMAKE_CURRENT_BINARY_DIR}/libbraid.map)
file(CONFIGURE OUTPUT ${script} CONTENT "{ global: braid_*; local: *; };")
add_library(libbraid SHARED ../boundary.cpp errors.cpp mhc.cpp mhc_call.cpp mhc_cuda.cpp)
target_include_directories(libbraid PUBLIC
  $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include> $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
target_link_libraries(libbraid PRIVATE braid_mhc_kernels)
# OpenMP's threads outlive a dlclose.
target_link_options(libbraid PRIVATE LINKER:--version-script=${script} LINKER:-z,nodelete,-z,defs)
set_target_properties(libbraid PROPERTIES OUTPUT_NAME braid EXPORT_NAME braid LINK_DEPENDS ${script}
  LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib INSTALL_RPATH_USE_LINK_PATH ON)

target_compile_definitions(libbraid PRIVATE BRAID_HAS_CUDA=$<BOOL:${braid_has_cuda}>)
if(braid_has_cuda)
  set(cuda ../../backend/cuda)
  file(GLOB sources CONFIGURE_DEPENDS ${cuda}/kernels/mhc/*.cu)
  braid_cuda_kernels(braid_mhc_cuda_kernels ${sources})
  target_sources(libbraid PRIVATE ${cuda}/runtime.cpp ${cuda}/tiling/mhc.cpp)
  target_link_libraries(libbraid PRIVATE braid_mhc_cuda_kernels)
endif()

if(SKBUILD)  # The Python package has its own copy, without the planner.
  set_target_properties(libbraid PROPERTIES OUTPUT_NAME braid_mhc)
  install(TARGETS libbraid LIBRARY DESTINATION braid_mhc)
  return()
endif()

target_sources(libbraid PRIVATE plan.cpp)
target_link_libraries(libbraid PRIVATE braid_planner)
set_target_properties(libbraid PROPERTIES SOVERSION 0)
install(TARGETS libbraid EXPORT braid)
install(DIRECTORY include/ DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(EXPORT braid NAMESPACE braid:: FILE braid-config.cmake DESTINATION ${CMAKE_INSTALL_LIBDIR}/cmake/braid)

set(up /)
cmake_path(RELATIVE_PATH up BASE_DIRECTORY /${CMAKE_INSTALL_LIBDIR}/pkgconfig)
configure_file(braid.pc.in braid.pc @ONLY)
install(FILES ${CMAKE_CURRENT_BINARY_DIR}/braid.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)
