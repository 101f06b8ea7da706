fedagg_library(base
  SOURCES base/address.cc base/buffer.cc base/check.cc base/file.cc base/heap.cc base/log.cc
          base/rope.cc base/scalar.cc base/shared_library.cc base/text.cc base/units.cc
  PUBLIC fmt::fmt Threads::Threads
  PRIVATE spdlog::spdlog ${CMAKE_DL_LIBS})
target_compile_definitions(fedagg_base PUBLIC FEDAGG_VERSION="${PROJECT_VERSION}")

fedagg_library(tensor
  SOURCES tensor/model.cc tensor/npy.cc tensor/safetensors.cc tensor/schema.cc
  PUBLIC fedagg::base
  PRIVATE nlohmann_json::nlohmann_json)

fedagg_library(backend
  SOURCES backend/cpu/cpu_backend.cc backend/cpu/kernels.cc backend/cpu/merge_plan.cc
          backend/loader.cc
  PUBLIC fedagg::tensor
  PRIVATE fedagg_simd TBB::tbb)
file(RELATIVE_PATH modules_from_program /${CMAKE_INSTALL_BINDIR} /${FEDAGG_MODULE_DIR})
set_source_files_properties(backend/loader.cc PROPERTIES
  COMPILE_DEFINITIONS FEDAGG_MODULES_FROM_PROGRAM="${modules_from_program}")

fedagg_library(aggregate
  SOURCES aggregate/aggregator.cc aggregate/catalog.cc aggregate/integers.cc aggregate/rule.cc
          aggregate/rule_options.cc aggregate/rules/coordinate_wise.cc aggregate/rules/krum.cc
          aggregate/rules/mean.cc aggregate/update_store.cc
  PUBLIC fedagg::backend
  PRIVATE TBB::tbb)
