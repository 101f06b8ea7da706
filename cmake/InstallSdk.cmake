# Installs the C++ SDK, for find_package(fedagg) and the target fedagg::client.

include(CMakePackageConfigHelpers)

set(package_dir ${CMAKE_INSTALL_LIBDIR}/cmake/fedagg)
set(staged ${PROJECT_BINARY_DIR}/sdk)

# In this repository, headers are included by their path from the root. Those paths could clash
# with a user's own "core/...", so the installed copies include "fedagg/core/..." instead.
foreach(header
    client/client.h client/probe/probe.h core/base/buffer.h core/base/check.h core/base/clock.h
    core/base/result.h core/base/rope.h core/base/scalar.h core/tensor/dtype.h core/tensor/model.h
    core/tensor/safetensors.h core/tensor/schema.h core/tensor/tensor_views.h)
  file(READ ${PROJECT_SOURCE_DIR}/${header} text)
  string(REPLACE "#include \"" "#include \"fedagg/" text "${text}")
  file(WRITE ${staged}/include/fedagg/${header} "${text}")
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${header})
endforeach()
file(WRITE ${staged}/include/fedagg/client.h [[
#pragma once

#include "fedagg/client/client.h"
#include "fedagg/client/probe/probe.h"
#include "fedagg/core/tensor/safetensors.h"
]])
install(DIRECTORY ${staged}/include/ TYPE INCLUDE COMPONENT sdk)

target_compile_features(fedagg_client PUBLIC cxx_std_20)
install(
  TARGETS fedagg_base fedagg_client fedagg_compress fedagg_crypto fedagg_mqtt fedagg_mqtt_protocol
          fedagg_native_protocol fedagg_net fedagg_probe fedagg_s3 fedagg_secure fedagg_tensor
          fedagg_tls fedagg_update
  EXPORT fedagg-targets
  ARCHIVE COMPONENT sdk
  INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(EXPORT fedagg-targets NAMESPACE fedagg:: DESTINATION ${package_dir} COMPONENT sdk)

write_basic_package_version_file(${staged}/fedagg-config-version.cmake COMPATIBILITY AnyNewerVersion)
install(FILES cmake/fedagg-config.cmake cmake/FindMosquitto.cmake cmake/FindUtf8proc.cmake
              ${staged}/fedagg-config-version.cmake
        DESTINATION ${package_dir} COMPONENT sdk)
install(DIRECTORY proto/native proto/mqtt DESTINATION ${CMAKE_INSTALL_DATADIR}/fedagg/proto
        COMPONENT sdk FILES_MATCHING PATTERN *.proto)
