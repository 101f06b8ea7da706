fedagg_library(client
  SOURCES flower_session.cc probe/gpu.cc probe/host.cc
          trainer/dataset.cc trainer/matrix.cc trainer/mlp.cc trainer/trainer.cc
  PUBLIC fedagg::tensor
  PRIVATE fedagg::proto fedagg_simd ZLIB::ZLIB)
