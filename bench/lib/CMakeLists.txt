fedagg_library(bench
  FOLDERS .
  SOURCES floors.cc
  PUBLIC fedagg::aggregate
  PRIVATE fedagg_simd nlohmann_json::nlohmann_json TBB::tbb)
