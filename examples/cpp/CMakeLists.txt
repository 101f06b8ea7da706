cmake_minimum_required(VERSION 3.25)
project(line CXX)

find_package(fedagg REQUIRED)

add_executable(line line.cc)
target_link_libraries(line PRIVATE fedagg::client)
