add_executable(plain_stream runs/plain_stream.cc)
target_link_libraries(plain_stream PRIVATE fedagg::native_protocol)
