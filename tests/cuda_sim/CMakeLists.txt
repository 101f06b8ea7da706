find_package(Boost REQUIRED COMPONENTS context)

# The module's sources are compiled as C++, and linked with the simulator in place of NVIDIA's
# libraries.
add_library(cuda_headers INTERFACE)
target_include_directories(cuda_headers SYSTEM INTERFACE ${CUDAToolkit_INCLUDE_DIRS})
target_link_libraries(cuda_headers INTERFACE fedagg::base Boost::context)

get_target_property(kernels fedagg_cuda_kernels INTERFACE_SOURCES)
set(learner_kernels ${PROJECT_SOURCE_DIR}/cuda/learner/kernels.cu)
set_source_files_properties(${kernels} ${learner_kernels} PROPERTIES LANGUAGE CXX COMPILE_OPTIONS
  "-include;${CMAKE_CURRENT_SOURCE_DIR}/device_builtins.h;-Wno-unknown-pragmas")

add_library(simulated_host OBJECT
  block.cc cublas_api.cc launch.cc machine.cc memory.cc nccl_api.cc registered_memory.cc
  runtime_api.cc)
target_link_libraries(simulated_host PRIVATE fedagg_cuda_common fedagg_cuda_host PUBLIC cuda_headers)

add_library(simulated_kernels OBJECT fiber.cc)
target_link_libraries(simulated_kernels PRIVATE fedagg_cuda_kernels fedagg_cuda_learning PUBLIC cuda_headers)

fedagg_test(cuda_sim_tests SUITE cuda-sim
  SOURCES backend_test.cc backend_selector_test.cc failure_test.cc learner_test.cc nccl_test.cc
          simulator_test.cc transfers_test.cc
  LIBRARIES conformance simulated_host simulated_kernels fedagg::bench fedagg::server fedagg::trainer)

# The end-to-end and Python tests put this in either real module's place. It is never installed.
add_library(simulated_module MODULE foreign_memory.cc)
target_link_libraries(simulated_module PRIVATE simulated_host simulated_kernels)

# ThreadSanitizer watches the kernels alone, for races within a block.
if(NOT FEDAGG_SANITIZE)
  add_library(watched_fibers OBJECT fiber.cc)
  target_compile_definitions(watched_fibers PRIVATE SIMULATOR_FINDS_RACES)
  target_link_libraries(watched_fibers PUBLIC cuda_headers)

  fedagg_test(cuda_race_tests SUITE cuda-sim
    SOURCES race_test.cc
    LIBRARIES simulated_host watched_fibers fedagg_cuda_kernels)
  target_compile_options(cuda_race_tests PRIVATE -fsanitize=thread -g1)
  target_link_options(cuda_race_tests PRIVATE -fsanitize=thread)
endif()
