fedagg_library(probe
  SOURCES probe/board.cc probe/gpu.cc probe/host.cc probe/processor.cc
  PUBLIC fedagg::base)

fedagg_library(client
  SOURCES client.cc sdk/connection.cc sdk/conversation.cc sdk/grpc_line.cc sdk/mqtt_line.cc
          sdk/mqtt_notices.cc sdk/mqtt_route.cc sdk/porter.cc sdk/serve.cc
  PUBLIC fedagg::probe fedagg::tensor
  PRIVATE fedagg::mqtt fedagg::mqtt_protocol fedagg::tls)

if(FEDAGG_PROGRAM)
  fedagg_library(trainer
    SOURCES trainer/cpu_learner.cc trainer/dataset.cc trainer/gpu_learner.cc trainer/matrix.cc
            trainer/mlp.cc trainer/trainer.cc
    PUBLIC fedagg::client fedagg::modules
    PRIVATE fedagg_simd ZLIB::ZLIB)
endif()
