cmake_minimum_required(VERSION 3.25)
project(fedagg VERSION 0.1.0 LANGUAGES C CXX
        DESCRIPTION "A federated-learning aggregation server")

set(FEDAGG_CUDA AUTO CACHE STRING "Build the CUDA module: ON, OFF, or AUTO (if nvcc is found)")
option(FEDAGG_TESTS "Build the tests and benchmarks" OFF)
option(FEDAGG_WERROR "Treat warnings as errors" OFF)
set(FEDAGG_SANITIZE "" CACHE STRING "Value for -fsanitize=, such as address,undefined")

include(GNUInstallDirs)
include(cmake/Toolchain.cmake)
include(cmake/Dependencies.cmake)
include(cmake/Targets.cmake)

add_subdirectory(core)
add_subdirectory(proto)
add_subdirectory(client)
add_subdirectory(server)
add_subdirectory(cli)
if(FEDAGG_HAVE_CUDA)
  add_subdirectory(cuda)
endif()

if(FEDAGG_TESTS)
  enable_testing()
  add_subdirectory(tests)
  add_subdirectory(bench)
endif()
