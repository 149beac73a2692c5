find_package(GTest REQUIRED)
include(GoogleTest)

# Tests build several times faster with less optimisation.
add_compile_options(-O1)

file(GLOB support CONFIGURE_DEPENDS support/*.cpp)
add_library(test_support STATIC ${support})
target_include_directories(test_support PUBLIC ${CMAKE_CURRENT_SOURCE_DIR})
target_link_libraries(test_support
  PUBLIC braid_experiment GTest::gmock nlohmann_json::nlohmann_json HDF5::HDF5)
target_compile_definitions(test_support PUBLIC
  BRAID_SOURCE_DIR="${PROJECT_SOURCE_DIR}" BRAID_BINARY="$<TARGET_FILE:braid>"
  BRAID_MPIRUN="${MPIEXEC_EXECUTABLE}")

# Everything but mpi/ runs in one process; those in apps/ start the real program from there.
file(GLOB_RECURSE sources CONFIGURE_DEPENDS *_test.cpp)
list(FILTER sources EXCLUDE REGEX /tests/comm/mpi/)
add_executable(braid_tests ${sources})
target_link_libraries(braid_tests PRIVATE test_support GTest::gtest_main)
add_dependencies(braid_tests braid)
gtest_discover_tests(braid_tests DISCOVERY_MODE PRE_TEST DISCOVERY_TIMEOUT 60 NO_PRETTY_VALUES
                     PROPERTIES TIMEOUT 300)

# On processors without bf16 units, products take another path.
foreach(isa AVX2 AVX512_CORE)
  add_test(NAME Products.With${isa} COMMAND braid_tests --gtest_filter=Matmul.*:Logits.*:Bf16.Stays*)
  set_tests_properties(Products.With${isa} PROPERTIES TIMEOUT 300 ENVIRONMENT ONEDNN_MAX_CPU_ISA=${isa})
endforeach()

add_executable(braid_mpi_tests comm/mpi/group_test.cpp)
target_link_libraries(braid_mpi_tests PRIVATE test_support)
foreach(ranks 1 2 3 7)
  add_test(NAME MpiGroup.On${ranks}Ranks
           COMMAND ${MPIEXEC_EXECUTABLE} --allow-run-as-root --oversubscribe --bind-to none
                   -np ${ranks} $<TARGET_FILE:braid_mpi_tests>)
  set_tests_properties(MpiGroup.On${ranks}Ranks PROPERTIES TIMEOUT 300)
endforeach()

add_test(NAME Slurm.TrainsUnderSrun
         COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/apps/slurm_test.sh $<TARGET_FILE:braid>)
set_tests_properties(Slurm.TrainsUnderSrun PROPERTIES TIMEOUT 300 SKIP_RETURN_CODE 77)
