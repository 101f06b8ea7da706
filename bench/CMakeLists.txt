add_executable(plain_store runs/plain_store.cc)
target_link_libraries(plain_store PRIVATE fedagg::s3)

add_executable(plain_stream runs/plain_stream.cc)
target_link_libraries(plain_stream PRIVATE fedagg::native_protocol)

add_executable(plain_tcp runs/plain_tcp.cc)
target_link_libraries(plain_tcp PRIVATE fedagg::base OpenSSL::SSL)

add_executable(time_choosing selection/time_choosing.cc)
target_link_libraries(time_choosing PRIVATE fedagg::coordinator)
