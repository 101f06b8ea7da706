# Language levels, warnings, and whether CUDA is built.

if(NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CONFIGURATION_TYPES)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "Build type" FORCE)
endif()

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)

# Designated initialisers leave out the fields that keep their defaults.
set(warnings -Wall -Wextra -Wshadow -Wconversion -Wno-sign-conversion -Wnon-virtual-dtor
             -Wno-missing-field-initializers)
if(FEDAGG_UNITY AND CMAKE_CXX_COMPILER_ID STREQUAL GNU)
  list(APPEND warnings -Wno-subobject-linkage)  # GCC takes an included .cc file for a header.
endif()
add_compile_options("$<$<COMPILE_LANGUAGE:CXX>:${warnings}>")

# The program does not hold the checkout's path, so every checkout compiles to the same bytes.
add_compile_options("$<$<COMPILE_LANGUAGE:CXX>:-fmacro-prefix-map=${PROJECT_SOURCE_DIR}/=>")

if(FEDAGG_SANITIZE)
  set(sanitize -fsanitize=${FEDAGG_SANITIZE} -fno-sanitize-recover=all -fno-omit-frame-pointer)
  add_compile_options("$<$<COMPILE_LANGUAGE:CXX>:${sanitize}>")
  add_link_options(-fsanitize=${FEDAGG_SANITIZE})
endif()

find_program(FEDAGG_CCACHE ccache)
if(FEDAGG_CCACHE AND NOT CMAKE_CXX_COMPILER_LAUNCHER)
  # Hashing paths relative to the checkout lets another clone share the results.
  set(CMAKE_CXX_COMPILER_LAUNCHER env CCACHE_BASEDIR=${PROJECT_SOURCE_DIR} ${FEDAGG_CCACHE})
  set(CMAKE_CUDA_COMPILER_LAUNCHER ${CMAKE_CXX_COMPILER_LAUNCHER})
endif()

if(FEDAGG_WERROR)
  list(PREPEND CMAKE_CXX_COMPILER_LAUNCHER ${CMAKE_CURRENT_LIST_DIR}/fail_on_warning.sh)
  list(PREPEND CMAKE_CUDA_COMPILER_LAUNCHER ${CMAKE_CURRENT_LIST_DIR}/fail_on_warning.sh)
endif()

set(FEDAGG_HAVE_CUDA OFF)
if(FEDAGG_CUDA)
  find_program(CMAKE_CUDA_COMPILER nvcc HINTS ENV CUDA_HOME PATHS /usr/local/cuda PATH_SUFFIXES bin)
  if(CMAKE_CUDA_COMPILER)
    if(CMAKE_VERSION VERSION_LESS 3.26)
      # Without this target, CMake's search fails on a recent toolkit.
      add_library(CUDA::nvToolsExt INTERFACE IMPORTED)
    endif()
    find_package(CUDAToolkit 12 QUIET)
  endif()
  if(CMAKE_CUDA_COMPILER AND CUDAToolkit_FOUND)
    set(FEDAGG_HAVE_CUDA ON)
  elseif(FEDAGG_CUDA MATCHES "AUTO|SIMULATOR")
    message(STATUS "No CUDA Toolkit 12 or later found: building without the CUDA module")
  else()
    message(FATAL_ERROR "FEDAGG_CUDA is ON, but no CUDA Toolkit 12 or later was found")
  endif()
endif()

# The program finds its modules relative to itself, so the build tree is laid out like an install.
# In a wheel, the modules are beside the Python extension.
if(SKBUILD)
  set(FEDAGG_PROGRAM_DIR fedagg/bin)
  set(FEDAGG_MODULE_DIR fedagg)
else()
  set(FEDAGG_PROGRAM_DIR ${CMAKE_INSTALL_BINDIR})
  set(FEDAGG_MODULE_DIR ${CMAKE_INSTALL_LIBDIR}/fedagg)
endif()
