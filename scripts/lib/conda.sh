# shellcheck shell=bash
# Programs and libraries that Debian lacks, from conda-forge. Source environment.sh first.

# Succeeds if micromamba is installed. Otherwise says that the suite is skipped.
have_micromamba() {
  command -v micromamba >/dev/null || { say "skipped: there is no micromamba" && false; }
}

# conda_prefix [--platform PLATFORM] PACKAGE...: prints a folder that has them installed.
conda_prefix() {
  local prefix
  prefix=$FEDAGG_CACHE/conda-$(echo "$*" | sha256sum | cut -c1-12)
  if [[ ! -e $prefix/complete ]]; then
    say "Installing from conda-forge into $prefix: $*"
    rm -rf "$prefix"
    micromamba create --quiet --yes --prefix "$prefix" --channel conda-forge "$@" >&2 || return
    touch "$prefix/complete"
  fi
  echo "$prefix"
}

# arm64_python VERSION: prints a folder that has that version of Python for 64-bit Arm.
arm64_python() { conda_prefix --platform linux-aarch64 "python=$1"; }

# use_pythons VERSION...: sets FEDAGG_PYTHON_3_10, and so on, to a folder with that version.
use_pythons() {
  local version prefix
  for version in "$@"; do
    prefix=$(conda_prefix "python=$version") || return
    export "FEDAGG_PYTHON_${version/./_}=$prefix"
  done
}

# use_arm64_pythons VERSION...: sets FEDAGG_ARM64_PYTHON_3_10, and so on, in the same way. It also
# sets FEDAGG_ARM64_GLIBC to a root with the newest glibc of conda-forge that is not after 2.35.
use_arm64_pythons() {
  local version prefix
  for version in "$@"; do
    prefix=$(arm64_python "$version") || return
    export "FEDAGG_ARM64_PYTHON_${version/./_}=$prefix"
  done
  prefix=$(conda_prefix sysroot_linux-aarch64=2.34) || return
  export FEDAGG_ARM64_GLIBC=$prefix/aarch64-conda-linux-gnu/sysroot
}

# Sets FEDAGG_CUDA12 to a CUDA 12 toolkit, unless it is set already. The version is that of JetPack
# 6.2.
use_cuda12() {
  [[ -n ${FEDAGG_CUDA12:-} ]] || FEDAGG_CUDA12=$(conda_prefix cuda-version=12.6 \
    cuda-cccl cuda-cudart-dev cuda-cudart-static cuda-nvcc-impl libcublas-dev) || return
  export FEDAGG_CUDA12
}

# Puts a broker and an object store on the PATH.
use_mqtt_services() {
  local prefix
  prefix=$(conda_prefix minio-server mosquitto) || return
  export PATH=$PATH:$prefix/bin:$prefix/sbin
}

# Sets FEDAGG_CONDA to a compiler and every library of the program, at recent versions.
use_recent_libraries() {
  FEDAGG_CONDA=$(conda_prefix gxx_linux-64=14 libgrpc=1.83 libprotobuf cli11 eigen libcurl libhwy \
    libmicrohttpd libutf8proc libzip mosquitto nlohmann_json openssl prometheus-cpp pugixml spdlog \
    tbb-devel tomlplusplus xxhash yaml zlib) || return
  export FEDAGG_CONDA
}
