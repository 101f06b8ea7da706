# Generated files keep their path from the repository's root, under a folder that counts as a
# system one: warnings and lint are for the code that we write.
set(generated ${PROJECT_BINARY_DIR}/generated)
file(MAKE_DIRECTORY ${generated})
add_custom_target(fedagg_generated)

if(CMAKE_CROSSCOMPILING)
  find_program(grpc_plugin grpc_cpp_plugin REQUIRED)  # The host's.
else()
  set(grpc_plugin $<TARGET_FILE:gRPC::grpc_cpp_plugin>)
endif()

# fedagg_protocol(NAME SCHEMA FOLDER/STEM): the library of a .proto file and the codec in its folder.
function(fedagg_protocol name)
  cmake_parse_arguments(arg "" "SCHEMA" "" ${ARGN})
  cmake_path(GET arg_SCHEMA PARENT_PATH folder)
  set(stem ${generated}/proto/${arg_SCHEMA})
  add_custom_command(
    OUTPUT ${stem}.pb.cc ${stem}.pb.h ${stem}.grpc.pb.cc ${stem}.grpc.pb.h
    COMMAND protobuf::protoc -I ${PROJECT_SOURCE_DIR} --cpp_out ${generated} --grpc_out ${generated}
            --plugin=protoc-gen-grpc=${grpc_plugin}
            ${CMAKE_CURRENT_SOURCE_DIR}/${arg_SCHEMA}.proto
    DEPENDS ${arg_SCHEMA}.proto
    VERBATIM)
  add_custom_target(fedagg_${name}_generated DEPENDS ${stem}.pb.h)
  add_dependencies(fedagg_generated fedagg_${name}_generated)
  set_source_files_properties(${stem}.pb.cc ${stem}.grpc.pb.cc PROPERTIES COMPILE_OPTIONS -w)

  fedagg_library(${name}
    FOLDERS ${folder}
    SOURCES ${stem}.pb.cc ${stem}.grpc.pb.cc
    PUBLIC fedagg::tensor gRPC::grpc++ protobuf::libprotobuf)
  target_include_directories(fedagg_${name} SYSTEM PUBLIC $<BUILD_INTERFACE:${generated}>)
  add_dependencies(fedagg_${name} fedagg_${name}_generated)
endfunction()

fedagg_protocol(native_protocol SCHEMA native/federation)
target_link_libraries(fedagg_native_protocol PUBLIC fedagg::compress fedagg::secure)

fedagg_protocol(mqtt_protocol SCHEMA mqtt/envelope)
target_link_libraries(fedagg_mqtt_protocol
  PUBLIC fedagg::native_protocol fedagg::s3
  PRIVATE $<BUILD_INTERFACE:nlohmann_json::nlohmann_json>)

if(FEDAGG_PROGRAM AND NOT FEDAGG_CLIENT_ONLY)
  fedagg_protocol(flower_protocol SCHEMA flower/transport)
  fedagg_protocol(fleet_protocol SCHEMA fleet/fleet)
  target_link_libraries(fedagg_fleet_protocol PUBLIC fedagg::tls PRIVATE nlohmann_json::nlohmann_json)
endif()
