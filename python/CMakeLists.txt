find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module)
execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir
                OUTPUT_VARIABLE nanobind_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE)
find_package(nanobind CONFIG REQUIRED)

nanobind_add_module(_native NB_STATIC NB_SUPPRESS_WARNINGS NOMINSIZE
  array_reader.cc gpu_lock.cc model_view.cc native.cc round_memory.cc)
target_compile_options(nanobind-static PRIVATE -w)
target_link_libraries(_native PRIVATE fedagg::aggregate fedagg::probe)

nanobind_add_module(_session NB_STATIC NB_SUPPRESS_WARNINGS NOMINSIZE client_thread.cc session.cc)
target_link_libraries(_session PRIVATE fedagg::client)

install(TARGETS _native _session LIBRARY DESTINATION fedagg)
