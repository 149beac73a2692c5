include(GoogleTest)

# Tests build several times faster with less optimisation.
add_compile_options(-O1)

# add_script_test(NAME COMMAND...) may exit with 77, to say that it is skipped.
function(add_script_test name)
  add_test(NAME ${name} COMMAND ${ARGN} WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR})
  set_tests_properties(${name} PROPERTIES TIMEOUT 300 SKIP_RETURN_CODE 77)
endfunction()

# add_gtests(NAME SOURCE... [SLOW PATTERN...]) labels as `fast` the tests that match no pattern.
function(add_gtests name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" SLOW)
  add_executable(${name} ${arg_UNPARSED_ARGUMENTS})
  target_link_libraries(${name} PRIVATE GTest::gtest_main)
  list(JOIN arg_SLOW ":" slow)
  set(options DISCOVERY_MODE PRE_TEST DISCOVERY_TIMEOUT 60 NO_PRETTY_VALUES PROPERTIES TIMEOUT 300)
  gtest_discover_tests(${name} TEST_FILTER "*-${slow}" ${options} LABELS fast)
  if(slow)
    gtest_discover_tests(${name} TEST_FILTER ${slow} ${options})
  endif()
endfunction()

# The communicator's tests need no kernels, so they are quick to build with a sanitizer.
file(GLOB support CONFIGURE_DEPENDS support/*.cpp)
set(light "/(collectives|relay|temp_dir|thread_ranks).cpp")
set(comm_support ${support})
list(FILTER comm_support INCLUDE REGEX ${light})
list(FILTER support EXCLUDE REGEX ${light})

add_library(comm_support STATIC ${comm_support})
target_include_directories(comm_support PUBLIC ${CMAKE_CURRENT_SOURCE_DIR})
target_link_libraries(comm_support PUBLIC braid_comm GTest::gmock)
target_compile_definitions(comm_support PUBLIC BRAID_SOURCE_DIR="${PROJECT_SOURCE_DIR}")

file(GLOB sources CONFIGURE_DEPENDS comm/*_test.cpp comm/tcp/*_test.cpp)
add_gtests(braid_comm_tests ${sources} SLOW TcpTransport.*)
target_link_libraries(braid_comm_tests PRIVATE comm_support)

file(GLOB sources CONFIGURE_DEPENDS bindings/hccl/*_test.cpp)
add_gtests(braid_hccl_tests ${sources} SLOW *IsNamed)
target_link_libraries(braid_hccl_tests PRIVATE comm_support hccl)

add_gtests(braid_library_tests bindings/c/libbraid_test.cpp)
target_link_libraries(braid_library_tests PRIVATE comm_support libbraid)

add_executable(braid_mpi_tests comm/mpi/mpi_transport_test.cpp)
target_link_libraries(braid_mpi_tests PRIVATE comm_support braid_comm_mpi)
set(mpirun ${MPIEXEC_EXECUTABLE} --allow-run-as-root --oversubscribe --bind-to none)
foreach(ranks RANGE 1 7)
  add_script_test(MpiTransport.On${ranks}Ranks
                  ${mpirun} -np ${ranks} $<TARGET_FILE:braid_mpi_tests> --gtest_filter=-*Huge*)
endforeach()
add_script_test(MpiTransport.CarriesAHugeMessage
                ${mpirun} -np 2 $<TARGET_FILE:braid_mpi_tests> --gtest_filter=*Huge*)

add_library(test_support STATIC ${support})
target_link_libraries(test_support
  PUBLIC comm_support braid_tools nlohmann_json::nlohmann_json HDF5::HDF5)
target_compile_definitions(test_support PUBLIC
  BRAID_BINARY="$<TARGET_FILE:braid>" BRAID_MPIRUN="${MPIEXEC_EXECUTABLE}")

# The rest run in one process; those in apps/ start the real program from there.
file(GLOB_RECURSE sources CONFIGURE_DEPENDS *_test.cpp)
list(FILTER sources EXCLUDE REGEX "/tests/(bindings|comm|cuda)/")
if(NOT braid_has_emulator)
  list(FILTER sources EXCLUDE REGEX /gpu_test.cpp)
endif()
add_gtests(braid_tests ${sources}
  SLOW *Gpu* *GoldenRun.* *Layouts.* */MhcShapes.* BadInput.* Bench* Bf16.* Branch.* Checkpoint*
       Failure.* Fusion.*Random* Layout.* MemoryLimit.* Network.* Plan.* Recompute.* Reproducible.*
       Resume.* RunFolder.* Threads.* Train.*)
target_link_libraries(braid_tests PRIVATE test_support)
add_dependencies(braid_tests braid)

add_subdirectory(cuda)

# On processors without bf16 units, matmuls take another path.
foreach(isa AVX2 AVX512_CORE)
  add_test(NAME Matmul.With${isa} COMMAND braid_tests --gtest_filter=Matmul.*:Logits.*:Bf16.Stays*)
  set_tests_properties(Matmul.With${isa} PROPERTIES TIMEOUT 300 ENVIRONMENT ONEDNN_MAX_CPU_ISA=${isa})
endforeach()

set(python ${BRAID_PYTHON} -B)
foreach(name IN ITEMS damage disk flips freeze kills large lock neighbours signals surroundings
                      suspension_over_mpi suspension_over_tcp validation)
  add_script_test(Crashes.${name} ${python} apps/crashes_test.py $<TARGET_FILE:braid> ${name})
endforeach()
foreach(name IN ITEMS inference kills mixing pairs rows side_by_side)
  add_script_test(Experiments.${name} ${python} apps/sweep_test.py $<TARGET_FILE:braid> ${name})
endforeach()
# Each of these scripts runs all its tests, or those named after the program.
file(GLOB_RECURSE scripts CONFIGURE_DEPENDS apps/test_*.py)
foreach(script IN LISTS scripts)
  cmake_path(GET script STEM name)
  add_script_test(Program.${name} ${python} ${script} $<TARGET_FILE:braid>)
endforeach()
foreach(kind IN ITEMS tree deb)
  add_script_test(Installed.${kind} apps/installed_test.sh ${PROJECT_BINARY_DIR} ${kind})
endforeach()
add_script_test(Data.ComesAsItsMakersWriteIt ${python} data/formats_test.py $<TARGET_FILE:braid>)
add_script_test(Slurm.RequeuesAndFinishes ${python} apps/slurm_test.py $<TARGET_FILE:braid>)
add_script_test(TwoHosts.SurviveACutLink
                ${python} apps/network/two_hosts_test.py $<TARGET_FILE:braid>)
foreach(name IN ITEMS bytes eight_hosts)
  add_script_test(Hosts.${name}
                  ${python} apps/network/many_hosts_test.py $<TARGET_FILE:braid> ${name})
endforeach()
add_script_test(Hccl.ExamplesRunAgainstTheInstalledTree
                bindings/hccl/installed_test.sh ${PROJECT_BINARY_DIR} ${BRAID_PYTHON} ${mpirun})
add_script_test(Hccl.DeadProcessesAreNamed
                ${BRAID_PYTHON} bindings/hccl/processes_test.py $<TARGET_FILE:hccl>)
add_script_test(Libbraid.ExamplesRunAgainstTheInstalledTree
                ${python} bindings/c/installed_test.py ${PROJECT_BINARY_DIR})
# Each writes the build's list of installed files.
set_tests_properties(Installed.tree Installed.deb Hccl.ExamplesRunAgainstTheInstalledTree
                     Libbraid.ExamplesRunAgainstTheInstalledTree
                     PROPERTIES RESOURCE_LOCK install)

# scripts/fuzz.sh links these with libFuzzer. Here they only compile, and are linted.
file(GLOB sources CONFIGURE_DEPENDS fuzz/*.cpp)
add_library(fuzz_targets OBJECT ${sources})
set_target_properties(fuzz_targets PROPERTIES UNITY_BUILD OFF)  # Each has the same entry point.
target_link_libraries(fuzz_targets PRIVATE braid_comm)
