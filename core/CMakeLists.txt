fedagg_library(base
  FOLDERS base concurrency io json log math system text
  SOURCES base/xxh3_avx2.cc
  PUBLIC fmt::fmt Threads::Threads
  PRIVATE spdlog::spdlog Utf8proc::Utf8proc ${CMAKE_DL_LIBS})
target_include_directories(fedagg_base SYSTEM PRIVATE ${XXHASH_INCLUDE_DIR})
if(CMAKE_SYSTEM_PROCESSOR STREQUAL x86_64)
  set_source_files_properties(base/xxh3_avx2.cc PROPERTIES COMPILE_OPTIONS -mavx2)
endif()
target_compile_definitions(fedagg_base PUBLIC FEDAGG_VERSION="${PROJECT_VERSION}")

fedagg_library(tensor
  FOLDERS tensor
  PUBLIC fedagg::base
  PRIVATE $<BUILD_INTERFACE:nlohmann_json::nlohmann_json>)

fedagg_library(crypto FOLDERS crypto PUBLIC fedagg::base PRIVATE OpenSSL::Crypto)

fedagg_library(update
  FOLDERS update
  SOURCES update/convert_kernel.cc update/copy_kernel.cc
  PUBLIC fedagg::tensor
  PRIVATE $<BUILD_INTERFACE:fedagg_simd> hwy::hwy)

fedagg_library(compress
  FOLDERS compress
  SOURCES compress/step_kernels.cc
  PUBLIC fedagg::update
  PRIVATE $<BUILD_INTERFACE:fedagg_simd> hwy::hwy)

fedagg_library(secure FOLDERS secure PUBLIC fedagg::crypto fedagg::update)

# This is not part of base, because the CUDA modules and Python's `_native` must not need libcurl.
fedagg_library(net FOLDERS net PUBLIC fedagg::base PRIVATE CURL::libcurl)

fedagg_library(tls COLD
  FOLDERS net/tls
  PUBLIC fedagg::crypto fedagg::net
  PRIVATE OpenSSL::SSL OpenSSL::Crypto)

fedagg_library(mqtt
  FOLDERS net/mqtt
  PUBLIC fedagg::net
  PRIVATE fedagg::tls Mosquitto::Mosquitto OpenSSL::Crypto)

fedagg_library(s3
  FOLDERS net/s3
  PUBLIC fedagg::net
  PRIVATE fedagg::tls CURL::libcurl OpenSSL::Crypto pugixml::pugixml
          $<BUILD_INTERFACE:nlohmann_json::nlohmann_json>)

fedagg_library(modules FOLDERS modules PUBLIC fedagg::base)
file(RELATIVE_PATH modules_from_program /${FEDAGG_PROGRAM_DIR} /${FEDAGG_MODULE_DIR})
target_compile_definitions(fedagg_modules PRIVATE
  FEDAGG_MODULES_FROM_PROGRAM="${modules_from_program}")

if(FEDAGG_CLIENT_ONLY)
  return()
endif()

if(FEDAGG_PROGRAM)
  fedagg_library(model_files
    FOLDERS archive model_files
    PUBLIC fedagg::tensor
    PRIVATE nlohmann_json::nlohmann_json PkgConfig::libzip ZLIB::ZLIB)
  fedagg_library(yaml COLD FOLDERS yaml PUBLIC fedagg::base PRIVATE PkgConfig::libyaml)
endif()

fedagg_library(backend
  FOLDERS backend backend/cpu
  SOURCES backend/cpu/kernels.cc
  PUBLIC fedagg::modules fedagg::tensor
  PRIVATE fedagg_simd TBB::tbb)

fedagg_library(privacy COLD FOLDERS privacy PUBLIC fedagg::base)

fedagg_library(aggregate
  FOLDERS aggregate aggregate/optimizers aggregate/privacy aggregate/rules aggregate/transforms
  SOURCES aggregate/matrix_kernel.cc aggregate/privacy/noise_kernel.cc aggregate/sketch_kernel.cc
  PUBLIC fedagg::backend fedagg::crypto fedagg::privacy fedagg::update
  PRIVATE fedagg_simd Eigen3::Eigen TBB::tbb)
