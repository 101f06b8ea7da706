# shellcheck shell=bash
# Builds wheels that carry their libraries. Source environment.sh, conda.sh and edge.sh first.
# The functions expect `set -e`, and the root of the checkout as the working directory.

# The wheel for the last of these uses Python's stable ABI, so it serves later versions too.
# shellcheck disable=SC2034
WHEEL_PYTHONS=(3.10 3.11 3.12)
# These libraries are compiled into the program from their headers.
CLIENT_HEADER_PACKAGES="libcli11-dev libhwy-dev libxxhash-dev nlohmann-json3-dev"

# build_wheel PYTHON FOLDER [FLAG...]: leaves a wheel without its libraries in FOLDER/plain. The flags
# are for pip. FOLDER must be beside build/, so that ccache can reuse what other builds compiled.
build_wheel() {
  local python=$1 folder=$2 environment
  shift 2
  environment=$(python_environment wheel "$python")
  say "Building a wheel with $("$python" --version) in $folder"
  rm -rf "$folder"/{plain,repaired}
  "$environment/bin/pip" wheel --quiet --no-build-isolation --no-deps --wheel-dir "$folder/plain" . \
    --config-settings=build-dir="$folder" "$@" >&2
}

# add_notices DIST_INFO SYSTEM PACKAGE...: adds the copyright files of these Debian packages, which
# are unpacked in the folder SYSTEM. It also adds the texts of the licences that those files refer to.
add_notices() {
  local notices=$1/licenses system=$2 package licence
  shift 2
  for package in "$@"; do
    cp "$system/usr/share/doc/$package/copyright" "$notices/$package"
  done
  mkdir "$notices/common-licenses"
  for licence in /usr/share/common-licenses/*; do
    if grep --quiet --recursive --fixed-strings "$licence" "$notices"; then
      cp "$licence" "$notices/common-licenses"
    fi
  done
  cp "$(python_environment wheel)"/lib/*/site-packages/nanobind-*/licenses/LICENSE "$notices/nanobind"
}

# owners_of_libraries FOLDER SYSTEM: prints the Debian package of each library that auditwheel has
# put into FOLDER. Fails if a library has none, because its notice would be missing.
owners_of_libraries() {
  local library name list
  for library in "$1"/*; do
    name=$(basename "$library" | sed -E 's/-[0-9a-f]{8}\././')
    if ! list=$(grep --files-with-matches "/$name\$" "$2"/var/lib/dpkg/info/*.list); then
      say "No Debian package has $name, so its copyright notice is not known."
      return 1
    fi
    xargs basename --multiple --suffix=.list <<<"$list" | cut -d: -f1
  done
}

# finish_wheel FOLDER OUT SYSTEM HEADER_PACKAGES [FLAG...]: copies the libraries and their notices
# into the wheel of build_wheel, and leaves the result in OUT. The flags are for auditwheel, which
# takes the wheel's tag from the symbol versions that its files need.
finish_wheel() {
  local folder=$1 out=$2 system=$3 packages=$4 tools
  shift 4
  tools=$(python_environment wheel)/bin
  PATH=$tools:$PATH auditwheel repair --wheel-dir "$folder/repaired" "$@" "$folder"/plain/*.whl \
    2>"$folder/log" || { cat "$folder/log" >&2 && false; }
  "$tools/wheel" unpack --dest "$folder/repaired" "$folder"/repaired/*.whl >/dev/null
  packages+=" $(owners_of_libraries "$folder"/repaired/*/fedagg.libs "$system")"
  # shellcheck disable=SC2086  # It is a list of words.
  add_notices "$folder"/repaired/*/*.dist-info "$system" $packages
  mkdir -p "$out"
  "$tools/wheel" pack --dest-dir "$out" "$folder"/repaired/*/ >/dev/null
}

# make_wheel PYTHON: the whole package, for this machine's architecture.
make_wheel() {
  local folder
  folder=build-wheel-$("$1" -c 'import sysconfig; print(sysconfig.get_python_version())')
  build_wheel "$1" "$folder"
  finish_wheel "$folder" dist / "$CLIENT_HEADER_PACKAGES libeigen3-dev" --exclude 'libcublas*'
}

# make_arm64_client_wheel VERSION: the client-only package, for that version of Python on 64-bit Arm.
# The same version for this machine runs the build, and the Arm one gives the headers.
make_arm64_client_wheel() {
  local version=$1 folder=build-wheel-arm64-$1 host target
  host=$(conda_prefix "python=$version")
  target=$(arm64_python "$version")
  use_arm64_sysroot "${CLIENT_PACKAGES[@]}"
  forget_other_sysroot "$folder"
  _PYTHON_HOST_PLATFORM=linux-aarch64 \
    SETUPTOOLS_EXT_SUFFIX=.cpython-${version/./}-aarch64-linux-gnu.so \
    build_wheel "$host/bin/python" "$folder" \
    --config-settings=cmake.toolchain-file="$ROOT/cmake/aarch64.cmake" \
    --config-settings=cmake.define.{CMAKE_SYSROOT="$FEDAGG_SYSROOT",FEDAGG_CLIENT_ONLY=ON} \
    --config-settings=cmake.define.{Python_INCLUDE_DIR="$target/include/python$version",FEDAGG_CUDA=OFF}
  # The folder keeps it apart from a full wheel of the same name.
  finish_wheel "$folder" dist/client-arm64 "$FEDAGG_SYSROOT" "$CLIENT_HEADER_PACKAGES" \
    --ldpaths "$FEDAGG_SYSROOT/usr/lib/aarch64-linux-gnu:$FEDAGG_SYSROOT/lib/aarch64-linux-gnu"
}
