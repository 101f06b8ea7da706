# Everything comes from the system; scripts/lib/environment.sh lists the Debian packages.

find_package(Threads REQUIRED)
find_package(fmt REQUIRED)
find_package(spdlog REQUIRED)
find_package(nlohmann_json 3.10 REQUIRED)
find_package(hwy 1.0 REQUIRED)
find_package(OpenSSL 3 REQUIRED)
# Only Protobuf's own CMake files know that it needs Abseil, and older versions have none.
find_package(Protobuf CONFIG QUIET)
if(NOT Protobuf_FOUND)
  find_package(Protobuf MODULE REQUIRED)
endif()
find_package(gRPC CONFIG REQUIRED)
find_package(CURL 7.85 REQUIRED)
find_package(pugixml 1.11 REQUIRED)
list(APPEND CMAKE_MODULE_PATH ${CMAKE_CURRENT_LIST_DIR})
find_package(Mosquitto REQUIRED)
find_package(Utf8proc REQUIRED)
find_path(XXHASH_INCLUDE_DIR xxhash.h REQUIRED)

if(NOT FEDAGG_CLIENT_ONLY)
  find_package(TBB REQUIRED)
  find_package(Eigen3 REQUIRED NO_MODULE)
endif()

if(FEDAGG_PROGRAM)
  find_package(ZLIB REQUIRED)
  find_package(CLI11 2 REQUIRED)
endif()

if(FEDAGG_PROGRAM AND NOT FEDAGG_CLIENT_ONLY)
  # Debian's CMake files for libzip and prometheus-cpp require programs that we do not use.
  find_package(PkgConfig REQUIRED)
  pkg_check_modules(libyaml REQUIRED IMPORTED_TARGET yaml-0.1>=0.2.5)
  pkg_check_modules(libzip REQUIRED IMPORTED_TARGET libzip)
  pkg_check_modules(microhttpd REQUIRED IMPORTED_TARGET libmicrohttpd>=0.9.73)
  pkg_check_modules(prometheus REQUIRED IMPORTED_TARGET prometheus-cpp-core)
  find_package(tomlplusplus 3.3 REQUIRED)
endif()

# Highway, without the targets that our kernels do not use. The kernels keep vectors in arrays,
# which is impossible for vectors of unknown length. The other disabled targets would cost build
# time and give no speed.
add_library(fedagg_simd INTERFACE)
target_link_libraries(fedagg_simd INTERFACE hwy::hwy)
target_compile_definitions(fedagg_simd INTERFACE
  "HWY_DISABLED_TARGETS=(HWY_SSSE3|HWY_AVX3_DL|HWY_SVE|HWY_SVE2|HWY_SVE_256|HWY_SVE2_128|HWY_RVV)")
# Highway marks its NEON code as needing the crypto extension. Without this flag, GCC does not
# inline that code into std::array. The compiler emits no crypto instruction by itself, so the
# program still runs on a Raspberry Pi 4.
if(CMAKE_SYSTEM_PROCESSOR STREQUAL aarch64)
  target_compile_options(fedagg_simd INTERFACE -march=armv8-a+crypto)
endif()
