find_package(benchmark REQUIRED)

add_executable(rules_bench rules_bench.cc read_floor.cc)
target_link_libraries(rules_bench PRIVATE fedagg::aggregate fedagg_simd TBB::tbb benchmark::benchmark)
