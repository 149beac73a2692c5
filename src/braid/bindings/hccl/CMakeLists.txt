# libhccl and libascendcl are shims over one private library, which holds their common state.

set(libdir ${CMAKE_INSTALL_LIBDIR}/braid-hccl)
set(includedir ${CMAKE_INSTALL_INCLUDEDIR}/braid-hccl)
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib/braid-hccl)

# shared_library(NAME EXPORTS SOURCES...) exports only the symbols that a version script's entry matches.
function(shared_library name exports)
  set(script ${CMAKE_CURRENT_BINARY_DIR}/${name}.map)
  file(CONFIGURE OUTPUT ${script} CONTENT "{ global: ${exports}; local: *; };")
  add_library(${name} SHARED ${ARGN})
  target_include_directories(${name} PUBLIC
    $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include> $<INSTALL_INTERFACE:${includedir}>)
  target_include_directories(${name} PRIVATE ${PROJECT_SOURCE_DIR}/src)
  # Their threads outlive a dlclose.
  target_link_options(${name} PRIVATE LINKER:--version-script=${script} LINKER:-z,nodelete,-z,defs)
  set_target_properties(${name} PROPERTIES LINK_DEPENDS ${script} INSTALL_RPATH $ORIGIN
                                           INSTALL_RPATH_USE_LINK_PATH ON)
endfunction()

file(GLOB core CONFIGURE_DEPENDS core/*.cpp ../boundary.cpp)
shared_library(braid_hccl_core
  "extern \"C++\" { braid::hccl::*; braid::bindings::last_error*; braid::comm::Communicator::*;
  braid::comm::deterministic_from_environment*; braid::HostStream::*; braid::environment*; }" ${core})
target_link_libraries(braid_hccl_core PRIVATE $<BUILD_INTERFACE:$<LINK_LIBRARY:WHOLE_ARCHIVE,braid_comm>>)

shared_library(ascendcl "acl*" acl.cpp acl_memory.cpp acl_streams.cpp)
shared_library(hccl "Hccl*; Hcom*" arguments.cpp grouped_calls.cpp hccl_communicators.cpp
               hccl_memory.cpp hccl_operations.cpp hcom.cpp)
target_link_libraries(ascendcl PRIVATE braid_hccl_core fmt::fmt)
target_link_libraries(hccl PUBLIC ascendcl PRIVATE braid_hccl_core fmt::fmt)
# So that a program that opens only libhccl finds ACL's functions through it.
target_link_options(hccl PRIVATE LINKER:--no-as-needed)

# In folders of their own, so that they never shadow Huawei's.
install(TARGETS hccl ascendcl braid_hccl_core EXPORT braid-hccl LIBRARY DESTINATION ${libdir})
install(DIRECTORY include/ DESTINATION ${includedir})
install(EXPORT braid-hccl NAMESPACE braid:: FILE braid-hccl-config.cmake
        DESTINATION ${CMAKE_INSTALL_LIBDIR}/cmake/braid-hccl)

# install_link(FOLDER NAME TARGET) installs a symbolic link.
function(install_link folder name target)
  file(MAKE_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}/links)
  file(CREATE_LINK ${target} ${CMAKE_CURRENT_BINARY_DIR}/links/${name} SYMBOLIC)
  install(FILES ${CMAKE_CURRENT_BINARY_DIR}/links/${name} DESTINATION ${folder})
endfunction()

# Programs also ask for these names, and look for an include/ and a lib64/ in ASCEND_HOME_PATH.
install_link(${libdir} libhcomm.so libhccl.so)
install_link(${libdir} libacl_rt.so libascendcl.so)
install_link(${libdir} libmsprofiler.so libascendcl.so)
set(home ${CMAKE_INSTALL_DATADIR}/braid-hccl)
set(prefix /)
cmake_path(RELATIVE_PATH prefix BASE_DIRECTORY /${home})
install_link(${home} include ${prefix}/${includedir})
install_link(${home} lib64 ${prefix}/${libdir})

set(up /)
cmake_path(RELATIVE_PATH up BASE_DIRECTORY /${CMAKE_INSTALL_LIBDIR}/pkgconfig)
configure_file(braid-hccl.pc.in braid-hccl.pc @ONLY)
install(FILES ${CMAKE_CURRENT_BINARY_DIR}/braid-hccl.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)
