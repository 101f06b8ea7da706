find_package(Boost REQUIRED COMPONENTS context)

# The module's sources, compiled as C++ and linked with the simulator in place of NVIDIA's libraries.
add_library(simulated_cuda OBJECT cublas_api.cc launch.cc machine.cc memory.cc runtime_api.cc)
target_link_libraries(simulated_cuda PRIVATE fedagg_cuda_sources PUBLIC fedagg::base Boost::context)
target_include_directories(simulated_cuda SYSTEM PUBLIC ${CUDAToolkit_INCLUDE_DIRS})

get_target_property(kernels fedagg_cuda_sources INTERFACE_SOURCES)
list(FILTER kernels INCLUDE REGEX "\\.cu$")
set_source_files_properties(${kernels} PROPERTIES LANGUAGE CXX COMPILE_OPTIONS
  "-include;${CMAKE_CURRENT_SOURCE_DIR}/device_builtins.h;-Wno-unknown-pragmas")

fedagg_test(cuda_sim_tests SUITE cuda-sim
  SOURCES backend_test.cc simulator_test.cc
  LIBRARIES conformance simulated_cuda)

# The end-to-end tests put this beside a copy of the program. It is never installed.
add_library(simulated_module MODULE)
target_link_libraries(simulated_module PRIVATE simulated_cuda)
