find_package(GTest REQUIRED)
find_package(rapidcheck REQUIRED)
include(GoogleTest)

# Tests gain little from optimisation, and compile far faster without it.
add_compile_options(-O1)

# fedagg_test(NAME SUITE name SOURCES ... LIBRARIES ...)
function(fedagg_test name)
  cmake_parse_arguments(arg "" "SUITE" "SOURCES;LIBRARIES" ${ARGN})
  add_executable(${name} ${arg_SOURCES})
  target_link_libraries(${name} PRIVATE ${arg_LIBRARIES} fedagg::test_support GTest::gmock_main)
  gtest_discover_tests(${name} DISCOVERY_MODE PRE_TEST DISCOVERY_TIMEOUT 60 NO_PRETTY_VALUES
                       PROPERTIES LABELS ${arg_SUITE})
endfunction()

fedagg_library(test_support
  SOURCES support/models.cc support/reference.cc
  PUBLIC fedagg::aggregate GTest::gmock)

# A stand-in driver with two cards, for the probe and the loader. The libraries have their own
# folder, which a test puts on the library path. They have no sanitizer, because the probe's child
# process loads them too.
add_library(stand_in_driver SHARED support/stand_in_driver.cc)
add_library(stand_in_nvml SHARED support/stand_in_nvml.cc)
set_target_properties(stand_in_driver PROPERTIES OUTPUT_NAME cuda)
set_target_properties(stand_in_nvml PROPERTIES OUTPUT_NAME nvidia-ml)
add_dependencies(stand_in_driver stand_in_nvml)
foreach(library stand_in_driver stand_in_nvml)
  set_target_properties(${library} PROPERTIES
    SOVERSION 1 CXX_VISIBILITY_PRESET default
    LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}/stand_in_driver)
  target_include_directories(${library} PRIVATE ${PROJECT_SOURCE_DIR})
  target_compile_options(${library} PRIVATE -fno-sanitize=all)
  target_link_options(${library} PRIVATE -fno-sanitize=all)
endforeach()

add_library(outdated_module MODULE support/outdated_module.cc)
target_link_libraries(outdated_module PRIVATE fedagg::base)

file(GLOB unit_sources CONFIGURE_DEPENDS unit/*.cc)
fedagg_test(unit_tests SUITE unit
  SOURCES ${unit_sources}
  LIBRARIES fedagg::cli rapidcheck ZLIB::ZLIB)
target_compile_definitions(unit_tests PRIVATE
  FIXTURES="${CMAKE_CURRENT_SOURCE_DIR}/fixtures"
  OUTDATED_MODULE="$<TARGET_FILE:outdated_module>"
  STAND_IN_DRIVER="$<TARGET_FILE:stand_in_driver>")
add_dependencies(unit_tests outdated_module stand_in_driver)

add_executable(swarm support/swarm.cc)
target_link_libraries(swarm PRIVATE fedagg::client fedagg::native_protocol)

# This target is only for clang-tidy. The tests of the examples build the file as a separate
# project.
add_library(example_line OBJECT EXCLUDE_FROM_ALL ../examples/cpp/line.cc)
target_include_directories(example_line SYSTEM PRIVATE ${PROJECT_BINARY_DIR}/sdk/include)
target_link_libraries(example_line PRIVATE fmt::fmt)

# A server and clients in one process.
fedagg_library(cluster
  SOURCES cluster/cluster.cc cluster/network.cc
  PUBLIC fedagg::client fedagg::server fedagg::sessions
  PRIVATE TBB::tbb)

# These are also run under ThreadSanitizer.
fedagg_test(thread_tests SUITE unit
  SOURCES cluster/metrics_test.cc cluster/protocol_test.cc cluster/auth_test.cc
          cluster/compression_test.cc cluster/simulation_test.cc
  LIBRARIES fedagg::auth fedagg::cluster fedagg::simulation)
target_compile_definitions(thread_tests PRIVATE FIXTURES="${CMAKE_CURRENT_SOURCE_DIR}/fixtures")

fedagg_test(privacy_tests SUITE privacy
  SOURCES privacy/accountant_test.cc privacy/noise_test.cc privacy/participant_test.cc
          privacy/secure_round_test.cc
  LIBRARIES fedagg::cluster)

fedagg_test(disk_tests SUITE faults SOURCES faults/disk_test.cc LIBRARIES fedagg::cluster)
target_link_options(disk_tests PRIVATE
  LINKER:--wrap=write,--wrap=fsync,--wrap=rename,--wrap=sendfile,--wrap=ioctl)

# One suite, for every back end.
add_library(conformance OBJECT
  conformance/definitions.cc conformance/devices.cc conformance/geometry.cc
  conformance/primitives.cc conformance/privacy.cc conformance/rules.cc conformance/segments.cc
  conformance/state.cc)
target_link_libraries(conformance PUBLIC fedagg::test_support)

fedagg_test(conformance_tests SUITE unit
  SOURCES conformance/codecs.cc conformance/full_size.cc conformance/on_cpu.cc
          conformance/on_gpu.cc conformance/real_gpu.cc ../cuda/nccl_api.cc
  LIBRARIES conformance fedagg::compress fedagg::trainer fedagg_simd TBB::tbb)

if(TARGET fedagg_cuda)
  target_compile_definitions(conformance_tests PRIVATE HAVE_CUDA_MODULE)
  add_dependencies(conformance_tests fedagg_cuda fedagg_cuda_learner)
endif()

add_subdirectory(fuzz EXCLUDE_FROM_ALL)

if(FEDAGG_HAVE_CUDA)
  add_subdirectory(cuda_sim)
else()
  add_test(NAME CudaSimulator COMMAND ${CMAKE_COMMAND} -E echo "skipped: no CUDA Toolkit")
  set_tests_properties(CudaSimulator PROPERTIES LABELS cuda-sim SKIP_REGULAR_EXPRESSION skipped)
endif()
