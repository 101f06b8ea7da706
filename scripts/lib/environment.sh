# shellcheck shell=bash
# shellcheck disable=SC2034  # The package lists are for the scripts that source this file.
#
# Installs what the scripts need. Caches and environments live outside the checkout, in
# $FEDAGG_CACHE, so that a fresh clone reuses them.

ROOT=$(cd "$(dirname "${BASH_SOURCE[0]}")/../.." && pwd)
FEDAGG_CACHE=${FEDAGG_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/fedagg}
export FEDAGG_CACHE FLWR_TELEMETRY_ENABLED=0 FLWR_DISABLE_UPDATE_CHECK=1

TOOL_PACKAGES=(g++ cmake ninja-build pkg-config ccache)
CLIENT_PACKAGES=(
  libgrpc++-dev protobuf-compiler-grpc libprotobuf-dev protobuf-compiler libssl-dev
  libcli11-dev libcurl4-openssl-dev libhwy-dev libmosquitto-dev libspdlog-dev libutf8proc-dev
  libpugixml-dev libxxhash-dev nlohmann-json3-dev zlib1g-dev
)
SERVER_PACKAGES=(
  libeigen3-dev libmicrohttpd-dev libtbb-dev libtomlplusplus-dev libyaml-dev libzip-dev
  prometheus-cpp-dev
)
BUILD_PACKAGES=("${TOOL_PACKAGES[@]}" "${CLIENT_PACKAGES[@]}" "${SERVER_PACKAGES[@]}")
DATA_PACKAGES=(dataset-fashion-mnist)
TEST_PACKAGES=(
  libgtest-dev libgmock-dev librapidcheck-dev libboost-context-dev python3-dev python3-venv
)
BROWSER_PACKAGES=(chromium chromium-driver fonts-dejavu-core)
FUZZ_PACKAGES=(clang-19 libclang-rt-19-dev)
LINT_PACKAGES=(clang-format-19 clang-tidy-22 libclang-rt-22-dev shellcheck)

say() { printf '==> %s\n' "$*" >&2; }

install_packages() {
  if ! command -v dpkg-query >/dev/null; then
    say "This is not Debian, so nothing is installed. Your system's equivalents of these are needed: $*"
    return
  fi
  local package missing=() as_root=()
  for package in "$@"; do
    if [[ $(dpkg-query -W -f='${db:Status-Status}' "$package" 2>/dev/null) != installed ]]; then
      missing+=("$package")
    fi
  done
  ((${#missing[@]} > 0)) || return 0
  ((EUID == 0)) || as_root=(sudo)
  say "Installing with ${as_root[*]:+sudo }apt-get: ${missing[*]}"
  "${as_root[@]}" apt-get update -qq >&2
  "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive \
    apt-get install -y -qq --no-install-recommends "${missing[@]}" >&2
}

# python_environment [NAME [PYTHON]]: prints the folder of a virtual environment with the packages of
# scripts/requirements.txt, or of scripts/requirements-NAME.txt.
python_environment() {
  local requirements=$ROOT/scripts/requirements${1:+-$1}.txt python=${2:-python3} digest environment
  digest=$({ "$python" --version && cat "$ROOT/scripts/requirements.txt" "$requirements"; } |
    sha256sum | cut -c1-12)
  environment=$FEDAGG_CACHE/python-$digest
  if [[ ! -e $environment/complete ]]; then
    say "Installing the packages of ${requirements#"$ROOT"/} into $environment"
    "$python" -m venv --clear "$environment" &&
      "$environment/bin/pip" install --quiet --requirement "$requirements" >&2 || return
    touch "$environment/complete"
  fi
  echo "$environment"
}

# use_python_environment [NAME]: puts that environment on the PATH.
# shellcheck disable=SC2120  # Most callers pass nothing.
use_python_environment() {
  local environment
  environment=$(python_environment "$@") || return
  export PATH=$environment/bin:$PATH PYTHONPYCACHEPREFIX=$FEDAGG_CACHE/pycache
}

# use_debian_server PROGRAM PACKAGE...: puts the packages' programs on the PATH, unless PROGRAM is there.
# They are only unpacked, since installing them would start a service.
use_debian_server() {
  local program=$1 folder=$FEDAGG_CACHE/$2
  shift
  if command -v "$program" >/dev/null || ! command -v apt-get >/dev/null; then return; fi
  if [[ ! -e $folder/complete ]]; then
    say "Unpacking Debian's $* into $folder"
    rm -rf "$folder"
    mkdir -p "$folder"
    (cd "$folder" && apt-get download -qq -o APT::Sandbox::User="$(id -un)" "$@" >&2 &&
      printf '%s\n' ./*.deb | xargs -I{} dpkg-deb --extract {} . && rm ./*.deb && touch complete) ||
      say "It could not be had, so the tests that need it will be skipped."
  fi
  export PATH=$PATH:$folder/usr/bin:$folder/usr/sbin
}

use_prometheus() { use_debian_server promtool prometheus; }
use_nginx() { use_debian_server nginx nginx libnginx-mod-stream; }

# build PRESET [TARGET...]. Progress goes to standard error, which leaves standard output to results.
build() {
  local preset=$1
  shift
  say "Building ($preset)"
  (
    cd "$ROOT" &&
      cmake --preset "$preset" --log-level=WARNING >/dev/null &&
      cmake --build --preset "$preset" --parallel "${CMAKE_BUILD_PARALLEL_LEVEL:-$(nproc)}" \
        ${1:+--target "$@"}
  ) >&2
}

# Builds the Python package as pip would for a user, and puts it on the PYTHONPATH.
use_python_package() {
  local site=$ROOT/build-python/site
  say "Building the Python package"
  rm -rf "$site"
  pip install --quiet --no-build-isolation --no-deps --target "$site" "$ROOT" \
    --config-settings=build-dir=build-python --config-settings=cmake.define.FEDAGG_WERROR=ON >&2 ||
    return
  export PYTHONPATH=$site
}
