if(NOT FEDAGG_PROGRAM)
  message(FATAL_ERROR "FEDAGG_PYTHON needs FEDAGG_PROGRAM, because the package has the server")
endif()

find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module)
execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir
                OUTPUT_VARIABLE nanobind_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE)
find_package(nanobind CONFIG REQUIRED)

# Both modules bind the class of own_rule.cc. Each has its own domain, so that the two do not clash.
nanobind_add_module(_native NB_STATIC NB_SUPPRESS_WARNINGS NOMINSIZE NB_DOMAIN fedagg_native
  array_reader.cc direct_rule.cc gpu_lock.cc model_view.cc native.cc own_rule.cc round_memory.cc
  saved_state.cc)
target_compile_options(nanobind-static PRIVATE -w)
target_link_libraries(_native PRIVATE fedagg::aggregate fedagg::probe)

nanobind_add_module(_federation NB_STATIC NB_SUPPRESS_WARNINGS NOMINSIZE NB_DOMAIN fedagg_federation
  call_queue.cc client_thread.cc federation.cc hosted_server.cc log_queue.cc messages.cc
  own_rule.cc server_hooks.cc server_settings.cc session.cc simulated_tasks.cc)
target_link_libraries(_federation PRIVATE
  fedagg::client fedagg::settings fedagg::simulation fedagg::transports)

set_target_properties(_native _federation PROPERTIES
  UNITY_BUILD ${FEDAGG_UNITY} UNITY_BUILD_BATCH_SIZE 0)

install(TARGETS _native _federation LIBRARY DESTINATION fedagg)
