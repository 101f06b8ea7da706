if(NOT FEDAGG_PROGRAM)
  message(FATAL_ERROR "FEDAGG_PYTHON needs FEDAGG_PROGRAM, because the package has the program")
endif()

# From Python 3.12, pip's build asks for the stable ABI, so that one wheel serves later versions too.
find_package(Python 3.10 REQUIRED
  COMPONENTS Interpreter Development.Module ${SKBUILD_SABI_COMPONENT})
execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir
                OUTPUT_VARIABLE nanobind_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE)
find_package(nanobind CONFIG REQUIRED NO_CMAKE_FIND_ROOT_PATH)

# fedagg_extension(NAME SOURCE...)
#
# Both modules bind the class of own_rule.cc. Each has its own domain, so that the two do not clash.
function(fedagg_extension name)
  nanobind_add_module(${name} STABLE_ABI NB_STATIC NB_SUPPRESS_WARNINGS NOMINSIZE
    NB_DOMAIN fedagg${name} ${ARGN})
  target_compile_definitions(${name} PRIVATE FEDAGG_CLIENT_ONLY=$<BOOL:${FEDAGG_CLIENT_ONLY}>)
  set_target_properties(${name} PROPERTIES UNITY_BUILD ${FEDAGG_UNITY} UNITY_BUILD_BATCH_SIZE 0)
  install(TARGETS ${name} LIBRARY DESTINATION fedagg)
endfunction()

fedagg_extension(_native native.cc)
target_link_libraries(_native PRIVATE fedagg::probe fedagg::tensor)

fedagg_extension(_federation client_thread.cc federation.cc messages.cc session.cc)
target_link_libraries(_federation PRIVATE fedagg::client)

if(NOT FEDAGG_CLIENT_ONLY)
  target_sources(_native PRIVATE
    aggregator.cc array_reader.cc direct_rule.cc gpu_lock.cc model_view.cc own_rule.cc
    privacy_budget.cc round_memory.cc saved_state.cc)
  target_link_libraries(_native PRIVATE fedagg::aggregate)

  target_sources(_federation PRIVATE
    call_queue.cc hosted_server.cc log_queue.cc own_rule.cc server_hooks.cc server_settings.cc
    simulated_tasks.cc)
  target_link_libraries(_federation PRIVATE fedagg::settings fedagg::simulation fedagg::transports)
endif()

# nanobind names its library after the ABI.
foreach(library nanobind-static nanobind-static-abi3)
  if(TARGET ${library})
    target_compile_options(${library} PRIVATE -w)
  endif()
endforeach()
