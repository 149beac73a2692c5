file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_executable(braid ${sources})
target_link_libraries(braid PRIVATE braid_experiment Boost::program_options nlohmann_json::nlohmann_json)
