# The CUDA back end on the emulator, and what can be known of nvcc's code without a GPU.

if(NOT braid_has_emulator)
  message(WARNING "The tests of the CUDA back end are skipped: they need nvcc, cuBLAS and NCCL.")
  add_script_test(Cuda.NeedsNvccCublasAndNccl sh -c "exit 77")
  return()
endif()

# The host's compiler takes the kernels for C++. The sanitizer's flag makes each of their accesses
# call a hook, which is the emulator's and not the sanitizer's.
file(GLOB_RECURSE kernels CONFIGURE_DEPENDS ${braid_cuda_dir}/*.cu)
set(hooks -O2 -fno-strict-aliasing -fsanitize=thread
          --param=tsan-instrument-func-entry-exit=0)
set_source_files_properties(${kernels} planted.cu PROPERTIES
                            LANGUAGE CXX COMPILE_OPTIONS "${hooks}" SKIP_UNITY_BUILD_INCLUSION ON)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS ../emulator/*.cpp)
braid_cuda_library(braid_cuda_emulated ${kernels} ${sources})
target_compile_options(braid_cuda_emulated PRIVATE -O2 -fno-semantic-interposition)
target_include_directories(braid_cuda_emulated PUBLIC ..)
target_link_libraries(braid_cuda_emulated PRIVATE Boost::context)

file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_gtests(braid_cuda_tests ${sources} planted.cu SLOW *)
target_link_libraries(braid_cuda_tests PRIVATE test_support braid_cuda_emulated)
target_compile_definitions(braid_cuda_tests PRIVATE BRAID_BACKEND_DIR="${backend_dir_from_bin}"
                                                    BRAID_PYTHON="${BRAID_PYTHON}")
add_dependencies(braid_cuda_tests braid braid_cuda)
add_dependencies(braid_tests braid_cuda_emulated)

# libbraid's own sources, over the emulator's kernels.
get_target_property(sources libbraid SOURCES)
list(FILTER sources EXCLUDE REGEX "backend/|plan.cpp")
list(TRANSFORM sources PREPEND ${PROJECT_SOURCE_DIR}/src/braid/bindings/c/)
add_gtests(braid_library_cuda_tests ../bindings/c/mhc_cuda_test.cpp ${sources})
target_compile_definitions(braid_library_cuda_tests PRIVATE BRAID_HAS_CUDA=1)
target_link_libraries(braid_library_cuda_tests PRIVATE comm_support braid_mhc_kernels braid_cuda_emulated)

# on_emulator(NAME ORDER FILTER) runs more of braid_tests there.
function(on_emulator name order filter)
  add_script_test(Emulated.${name} $<TARGET_FILE:braid_tests> --gtest_filter=${filter})
  set_tests_properties(Emulated.${name} PROPERTIES
                       ENVIRONMENT "BRAID_TEST_DEVICE=cuda-emulated;BRAID_EMULATOR_ORDER=${order}")
endfunction()

on_emulator(GoldenOperators lazy *MhcGolden.*)
on_emulator(Attention lazy Attention.*)
on_emulator(Gradients lazy *Gradient.*)
on_emulator(Primitives lazy Primitives.*:Fusion.*)
on_emulator(Decoder lazy Decoder.*)
on_emulator(GoldenRunsEagerly eager *GpuGolden.*)
on_emulator(Schedules lazy ScheduleLayouts.*:*OnEverySchedule/0)
on_emulator(DrawnLayouts lazy *DrawnLayouts.*/0)
on_emulator(DrawnLayoutsEagerly eager *DrawnLayouts.*/1)

add_script_test(Slurm.GivesEachRankAGpu ${BRAID_PYTHON} -B ../apps/slurm_test.py $<TARGET_FILE:braid> gpus)
add_script_test(Cuda.MachineCodeIsAsIntended
                ${BRAID_PYTHON} -B machine_code_test.py $<TARGET_FILE:braid_cuda>)
