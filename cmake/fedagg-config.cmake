include(CMakeFindDependencyMacro)

# Some of these probe the C compiler.
enable_language(C)
find_dependency(Threads)
find_dependency(fmt)
find_dependency(spdlog)
find_dependency(OpenSSL)
find_dependency(Protobuf)
find_dependency(gRPC CONFIG)

include(${CMAKE_CURRENT_LIST_DIR}/fedagg-targets.cmake)
