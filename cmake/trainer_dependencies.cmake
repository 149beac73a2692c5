# What all but libbraid needs, as part of dependencies.cmake.

set(MPI_CXX_SKIP_MPICXX ON)
set(HDF5_PREFER_PARALLEL ON)
find_package(Threads REQUIRED)
find_package(MPI QUIET COMPONENTS CXX)
need(MPI_CXX_FOUND "Open MPI 4.1 or 5" libopenmpi-dev)
find_package(HDF5 1.10.7 QUIET COMPONENTS C)
if(NOT HDF5_IS_PARALLEL)
  set(HDF5_FOUND OFF)
endif()
need(HDF5_FOUND "HDF5 1.10.7 or later, built with that MPI" libhdf5-openmpi-dev)
find_package(Boost 1.74 CONFIG QUIET COMPONENTS program_options)
need(Boost_FOUND "Boost 1.74 or later, with Program_options" libboost-program-options-dev)
find_package(OpenSSL QUIET COMPONENTS Crypto)
need(OpenSSL_FOUND "OpenSSL" libssl-dev)
find_package(PkgConfig QUIET)
if(PKG_CONFIG_FOUND)
  pkg_check_modules(hwloc QUIET IMPORTED_TARGET hwloc>=2.1)
endif()
need(hwloc_FOUND "hwloc 2.1 or later, and pkg-config" "libhwloc-dev pkg-config")
if(fmt_FOUND)  # Without it, spdlog's own package stops at once.
  find_package(spdlog QUIET)
endif()
need(spdlog_FOUND "spdlog" libspdlog-dev)
find_package(nlohmann_json 3.11 QUIET)
need(nlohmann_json_FOUND "nlohmann/json 3.11 or later" nlohmann-json3-dev)

# Debian's CMake package for oneDNN demands OpenCL's development files, which Braid has no use for.
find_path(DNNL_INCLUDE_DIR dnnl.hpp)
find_library(DNNL_LIBRARY dnnl)
if(DNNL_INCLUDE_DIR AND DNNL_LIBRARY)
  set(DNNL_FOUND ON)
  add_library(DNNL::dnnl UNKNOWN IMPORTED)
  set_target_properties(DNNL::dnnl PROPERTIES IMPORTED_LOCATION ${DNNL_LIBRARY}
                                              INTERFACE_INCLUDE_DIRECTORIES ${DNNL_INCLUDE_DIR})
endif()
need(DNNL_FOUND "oneDNN 2.6 or 3" libdnnl-dev)

find_path(PROTOZERO_INCLUDE_DIR protozero/pbf_writer.hpp DOC "Optional: run.tensorboard needs it")
if(PROTOZERO_INCLUDE_DIR)  # A compiler with a root of its own, as conda's, cannot use the system's.
  try_compile(has_protozero SOURCE_FROM_CONTENT try.cpp "#include <protozero/version.hpp>\nint main() {}"
              CMAKE_FLAGS -DINCLUDE_DIRECTORIES=${PROTOZERO_INCLUDE_DIR} NO_CACHE)
endif()

if(BRAID_TESTS)
  find_package(GTest QUIET)
  need(GTest_FOUND "GoogleTest, for the tests" "libgtest-dev libgmock-dev")
  # Debian's NumPy and h5py belong to its own Python, which need not be the first on the path.
  function(has_modules result python)
    execute_process(COMMAND ${python} -c "import numpy, h5py" RESULT_VARIABLE failed ERROR_QUIET)
    if(failed)
      set(${result} FALSE PARENT_SCOPE)
    endif()
  endfunction()
  find_program(BRAID_PYTHON python3 VALIDATOR has_modules DOC "A Python with NumPy and h5py")
  need(BRAID_PYTHON "Python with NumPy and h5py, for the tests" "python3-numpy python3-h5py")
endif()
