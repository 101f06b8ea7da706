# The simulator's build compiles the same lists, but stands in for nccl_api.cc.
add_library(fedagg_cuda_common INTERFACE)
target_sources(fedagg_cuda_common INTERFACE errors.cc resources.cc)
target_link_libraries(fedagg_cuda_common INTERFACE fedagg::base)

add_library(fedagg_cuda_host INTERFACE)
target_sources(fedagg_cuda_host INTERFACE
  all_reduce.cc bandwidth.cc batch_copy.cc communicators.cc cuda_backend.cc device.cc gram.cc
  host_copy.cc host_registry.cc mirrors.cc mix_table.cc module.cc placement.cc row_copier.cc
  search.cc sharded_row.cc state.cc tile_pipeline.cc tile_sender.cc tiling.cc)
target_link_libraries(fedagg_cuda_host INTERFACE TBB::tbb)

add_library(fedagg_cuda_learning INTERFACE)
target_sources(fedagg_cuda_learning INTERFACE
  learner/blas.cc learner/cuda_learner.cc learner/kernels.cu)

add_library(fedagg_cuda_kernels INTERFACE)
target_sources(fedagg_cuda_kernels INTERFACE
  kernels/copy.cu kernels/gram.cu kernels/long_columns.cu kernels/norms.cu kernels/search.cu
  kernels/short_columns.cu kernels/step.cu kernels/sums.cu)

if(FEDAGG_CUDA STREQUAL "SIMULATOR")
  return()
endif()

# Turing, the A100, the other Ampere cards and Ada, Jetson Orin, Hopper, Blackwell; other cards
# compile Hopper's PTX.
if(NOT DEFINED CMAKE_CUDA_ARCHITECTURES)
  set(CMAKE_CUDA_ARCHITECTURES 75-real 80-real 86-real 87-real 90)
  if(CUDAToolkit_VERSION VERSION_GREATER_EQUAL 12.8)
    list(APPEND CMAKE_CUDA_ARCHITECTURES 100-real 120-real)
  endif()
endif()
set(CMAKE_CUDA_STANDARD 20)
set(CMAKE_CUDA_STANDARD_REQUIRED OFF)
enable_language(CUDA)
if(FEDAGG_CUDA_NATIVE)
  if(NOT CMAKE_CUDA_ARCHITECTURES_NATIVE MATCHES "^[0-9]")
    message(STATUS "This machine has no GPU: building without the CUDA modules")
    return()
  endif()
  set(CMAKE_CUDA_ARCHITECTURES native)
endif()

# CMake 3.25.1 does not know nvcc's flag for C++20. With FEDAGG_WERROR, a warning from ptxas fails
# the build, because one spilled register can cost more than the rest of a kernel. Most of the
# module is machine code for seven kinds of card, which nvcc compresses only when it is asked to.
set(nvcc_flags -std=c++20 --expt-relaxed-constexpr -Xfatbin=-compress-all
               -Xptxas=--warn-on-spills -Xptxas=--warn-on-local-memory-usage)

# Where pip puts NVIDIA's own cuBLAS: nvidia-cublas for CUDA 13, and nvidia-cublas-cu12.
if(SKBUILD)
  set(CMAKE_INSTALL_RPATH $ORIGIN/../nvidia/cu13/lib $ORIGIN/../nvidia/cublas/lib)
endif()

# fedagg_cuda_module(NAME LIBRARY...)
function(fedagg_cuda_module name)
  add_library(${name} MODULE)
  target_link_libraries(${name} PRIVATE ${ARGN} fedagg_cuda_common CUDA::cudart_static)
  target_link_options(${name} PRIVATE LINKER:--no-undefined LINKER:--exclude-libs,ALL)
  target_compile_options(${name} PRIVATE "$<$<COMPILE_LANGUAGE:CUDA>:${nvcc_flags}>")
  set_target_properties(${name} PROPERTIES
    CUDA_VISIBILITY_PRESET hidden
    LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/${FEDAGG_MODULE_DIR}
    # A build tree's own path would end in an empty entry, which means the working directory.
    BUILD_WITH_INSTALL_RPATH ON
    INSTALL_RPATH_USE_LINK_PATH ON)
  install(TARGETS ${name} LIBRARY DESTINATION ${FEDAGG_MODULE_DIR})
endfunction()

if(NOT FEDAGG_CLIENT_ONLY)
  fedagg_cuda_module(fedagg_cuda fedagg_cuda_host fedagg_cuda_kernels)
  target_sources(fedagg_cuda PRIVATE nccl_api.cc)
endif()
if(FEDAGG_PROGRAM)
  fedagg_cuda_module(fedagg_cuda_learner fedagg_cuda_learning CUDA::cublas)
endif()
