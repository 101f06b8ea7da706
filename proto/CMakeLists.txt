# Generated files keep their path from the repository's root, under a folder that counts as a
# system one: warnings and lint are for the code that we write.
set(generated ${PROJECT_BINARY_DIR}/generated)
set(flower ${generated}/proto/flower/transport)
file(MAKE_DIRECTORY ${generated})
add_custom_command(
  OUTPUT ${flower}.pb.cc ${flower}.pb.h ${flower}.grpc.pb.cc ${flower}.grpc.pb.h
  COMMAND protobuf::protoc -I ${PROJECT_SOURCE_DIR} --cpp_out ${generated} --grpc_out ${generated}
          --plugin=protoc-gen-grpc=$<TARGET_FILE:gRPC::grpc_cpp_plugin>
          ${CMAKE_CURRENT_SOURCE_DIR}/flower/transport.proto
  DEPENDS flower/transport.proto
  VERBATIM)
add_custom_target(fedagg_generated DEPENDS ${flower}.pb.h)
set_source_files_properties(${flower}.pb.cc ${flower}.grpc.pb.cc PROPERTIES COMPILE_OPTIONS -w)

fedagg_library(proto
  SOURCES flower/messages.cc flower/scalars.cc flower/tensors.cc wire.cc
          ${flower}.pb.cc ${flower}.grpc.pb.cc
  PUBLIC fedagg::tensor gRPC::grpc++ protobuf::libprotobuf)
target_include_directories(fedagg_proto SYSTEM PUBLIC ${generated})
add_dependencies(fedagg_proto fedagg_generated)
