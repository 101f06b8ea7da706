include(CMakeFindDependencyMacro)

# Some of these probe the C compiler.
enable_language(C)
find_dependency(Threads)
find_dependency(fmt)
find_dependency(spdlog)
find_dependency(OpenSSL)
find_package(Protobuf CONFIG QUIET)
if(NOT Protobuf_FOUND)
  find_dependency(Protobuf MODULE)
endif()
find_dependency(gRPC CONFIG)
find_dependency(CURL)
list(PREPEND CMAKE_MODULE_PATH ${CMAKE_CURRENT_LIST_DIR})
find_dependency(Mosquitto)
list(POP_FRONT CMAKE_MODULE_PATH)

include(${CMAKE_CURRENT_LIST_DIR}/fedagg-targets.cmake)
