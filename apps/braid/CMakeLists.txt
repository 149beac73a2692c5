file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_executable(braid ${sources})
target_link_libraries(braid PRIVATE braid_experiment braid_inference Boost::program_options)
