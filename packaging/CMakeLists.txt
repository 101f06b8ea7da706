configure_file(fedagg-client.service.in fedagg-client.service @ONLY)
install(FILES ${CMAKE_CURRENT_BINARY_DIR}/fedagg-client.service DESTINATION lib/systemd/system)
install(FILES ../LICENSE TYPE DOC RENAME copyright)
install(FILES ../LICENSE DESTINATION ${CMAKE_INSTALL_DATADIR}/doc/libfedagg-dev RENAME copyright
        COMPONENT sdk)
if(NOT FEDAGG_CLIENT_ONLY)
  install(FILES monitoring/alerts.yml monitoring/dashboard.json mosquitto.acl
          DESTINATION ${CMAKE_INSTALL_DATADIR}/fedagg)
endif()

set(CPACK_GENERATOR DEB)
set(CPACK_PACKAGE_CONTACT "The fedagg project")
set(CPACK_PACKAGING_INSTALL_PREFIX ${CMAKE_INSTALL_PREFIX})  # The unit file names it.
set(CPACK_STRIP_FILES ON)
set(CPACK_DEB_COMPONENT_INSTALL ON)
set(CPACK_DEBIAN_COMPRESSION_TYPE xz)
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)

if(FEDAGG_CLIENT_ONLY)
  set(CPACK_DEBIAN_PROGRAM_PACKAGE_NAME fedagg-client)
  set(CPACK_DEBIAN_PROGRAM_PACKAGE_CONFLICTS fedagg)
  set(CPACK_DEBIAN_PROGRAM_DESCRIPTION "The reference client and the hardware probe.")
else()
  set(CPACK_DEBIAN_PROGRAM_PACKAGE_NAME fedagg)
  set(CPACK_DEBIAN_PROGRAM_DESCRIPTION "The server, its reference client and its tools.")
endif()
set(CPACK_DEBIAN_PROGRAM_PACKAGE_SECTION science)
set(CPACK_DEBIAN_PROGRAM_PACKAGE_SHLIBDEPS ON)
set(CPACK_DEBIAN_PROGRAM_PACKAGE_SUGGESTS dataset-fashion-mnist)

set(CPACK_DEBIAN_SDK_PACKAGE_NAME libfedagg-dev)
set(CPACK_DEBIAN_SDK_PACKAGE_SECTION libdevel)
set(CPACK_DEBIAN_SDK_PACKAGE_DEPENDS "libcurl4-openssl-dev | libcurl-dev, libgrpc++-dev, \
libhwy-dev, libmosquitto-dev, libprotobuf-dev, libpugixml-dev, libspdlog-dev, libssl-dev, \
libutf8proc-dev, protobuf-compiler-grpc")
set(CPACK_DEBIAN_SDK_DESCRIPTION "The C++ SDK for clients: find_package(fedagg).")
include(CPack)
