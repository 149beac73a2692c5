# Finds every dependency, and then names all that are missing at once.

set(missing)
# need(FOUND WHAT DEBIAN_PACKAGE)
macro(need found what package)
  if(NOT ${found})
    list(APPEND missing "${what} (Debian: ${package})")
  endif()
endmacro()

find_package(OpenMP QUIET COMPONENTS CXX)
need(OpenMP_CXX_FOUND "OpenMP" g++)
find_package(hwy 1.0 CONFIG QUIET)
need(hwy_FOUND "Highway 1.0 or later" libhwy-dev)
find_package(fmt QUIET)
need(fmt_FOUND "fmt" libfmt-dev)
include(cmake/cuda.cmake)
if(NOT BRAID_LIBRARY_ONLY)
  include(cmake/trainer_dependencies.cmake)
  include(cmake/cuda_backend.cmake)
endif()

if(missing)
  list(JOIN missing "\n  " missing)
  message(FATAL_ERROR "Braid cannot find:\n  ${missing}\n"
    "Add their prefixes to CMAKE_PREFIX_PATH, or get them all with environment.yml.")
endif()
