# shellcheck shell=bash
# Toolchains for edge devices. Source environment.sh first.

CROSS_PACKAGES=(g++-aarch64-linux-gnu protobuf-compiler protobuf-compiler-grpc)

# use_arm64_sysroot PACKAGE...: sets FEDAGG_SYSROOT to a folder with their arm64 builds unpacked, and
# what they depend on. Each package's files are listed where dpkg would list them. The machine's own
# packages and architectures are left alone.
use_arm64_sysroot() {
  local digest folder archive lists
  digest=$(echo "$*" | sha256sum | cut -c1-12)
  folder=$FEDAGG_CACHE/arm64-sysroot-$digest
  export FEDAGG_SYSROOT=$folder/root
  [[ ! -e $folder/complete ]] || return 0
  say "Unpacking arm64 packages into $FEDAGG_SYSROOT: $*"
  rm -rf "$folder"
  mkdir -p "$folder"/apt/{lists,archives}/partial
  touch "$folder/apt/status"
  local apt=(
    apt-get -qq -o APT::Architecture=arm64 -o APT::Architectures=arm64 -o APT::Sandbox::User="$(id -un)"
    -o Dir::Cache="$folder/apt" -o Dir::State="$folder/apt" -o Dir::State::status="$folder/apt/status"
  )
  "${apt[@]}" update >&2 || say "Going on without the package lists that could not be had."
  "${apt[@]}" install -y --download-only --no-install-recommends libstdc++6 "$@" >&2 || return
  lists=$FEDAGG_SYSROOT/var/lib/dpkg/info
  mkdir -p "$lists"
  for archive in "$folder"/apt/archives/*.deb; do
    dpkg-deb --vextract "$archive" "$FEDAGG_SYSROOT" \
      >"$lists/$(dpkg-deb --field "$archive" Package).list" || return
  done
  # A link to an absolute path would lead out of the folder.
  find "$FEDAGG_SYSROOT" -lname '/*' -execdir sh -c 'ln -sfn "$1$(readlink "$2")" "$2"' - "$FEDAGG_SYSROOT" {} \; ||
    return
  rm -rf "$folder/apt"
  touch "$folder/complete"
}

# forget_other_sysroot FOLDER: clears CMake's cache in that build folder if the sysroot has changed,
# because CMake would keep the libraries that it found in the old sysroot.
forget_other_sysroot() {
  local cache=$ROOT/$1/CMakeCache.txt
  if ! grep -qsF "gRPC_DIR:PATH=$FEDAGG_SYSROOT/" "$cache"; then rm -f "$cache"; fi
}

# build_in_sysroot PRESET [TARGET...]
build_in_sysroot() { forget_other_sysroot "build-$1" && build "$@"; }

# Leaves build-client-arm64/bin/fedagg, built with only the client's libraries in reach.
build_arm64_client() {
  install_packages "${TOOL_PACKAGES[@]}" "${CROSS_PACKAGES[@]}" &&
    use_arm64_sysroot "${CLIENT_PACKAGES[@]}" &&
    build_in_sysroot client-arm64
}
