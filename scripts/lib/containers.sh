# shellcheck shell=bash
# Images and clusters for tests, with no Docker engine and no registry. Source environment.sh,
# conda.sh and debian_root.sh first.

# Leaves $FEDAGG_IMAGES, a store for buildah that has Debian as localhost/base.
use_image_store() {
  install_packages buildah && use_debian_root || return
  export FEDAGG_IMAGES=$FEDAGG_CACHE/images
  if buildah_here inspect --type image localhost/base &>/dev/null; then return; fi
  image_from localhost/base "$FEDAGG_DEBIAN_ROOT" /
}

buildah_here() {
  buildah --root "$FEDAGG_IMAGES/store" --runroot "$FEDAGG_IMAGES/run" --storage-driver vfs "$@"
}

# image_from NAME SOURCE DESTINATION [CONFIG_FLAG...]: an image with just that file or folder.
image_from() {
  local container
  container=$(buildah_here from scratch) &&
    buildah_here add --quiet "$container" "$2" "$3" >/dev/null &&
    buildah_here config --env PATH=/usr/sbin:/usr/bin:/sbin:/bin "${@:4}" "$container" &&
    buildah_here commit --quiet --rm "$container" "$1" >/dev/null
}

# build_image NAME TARGET [BUILD_FLAG...]: does nothing if the image was built from the same
# sources.
build_image() {
  local digest compiled
  digest=$(cd "$ROOT" && sed -n 's/^!//p' .dockerignore | xargs -I{} find {} docker/Dockerfile -type f |
    sort -u | xargs sha256sum | sha256sum | cut -c1-12)
  if buildah_here inspect --type image "localhost/$1" 2>/dev/null | grep "$digest" >/dev/null; then return; fi
  say "Building the image $1"
  compiled=$(ccache --get-config cache_dir) && mkdir -p "$compiled" || return
  buildah_here build --isolation chroot --pull-never --format docker --target "$2" \
    --build-arg BASE=localhost/base --volume "$compiled:/root/.cache/ccache" --label "sources=$digest" \
    --tag "localhost/$1" --file "$ROOT/docker/Dockerfile" "${@:3}" "$ROOT" >"$FEDAGG_IMAGES/log" 2>&1 ||
    { tail -n 60 "$FEDAGG_IMAGES/log" >&2 && return 1; }
  buildah_here rmi --prune >/dev/null
}

# This machine's toolkit stands in for NVIDIA's base image.
build_cuda_image() {
  [[ -d /usr/local/cuda ]] || return 0
  build_image fedagg-cuda aggregator --volume "$(realpath /usr/local/cuda):/usr/local/cuda:ro"
}

# Sets FEDAGG_KUBERNETES to the folder of its programs, and adds the image that holds a pod open.
use_kubernetes() {
  install_packages catatonit containerd containernetworking-plugins iproute2 nftables runc || return
  FEDAGG_KUBERNETES=$(conda_prefix kubernetes-server=1.34 kubernetes-node=1.34 kubernetes-client=1.34 \
    etcd kubernetes-helm)/bin || return
  export FEDAGG_KUBERNETES
  if buildah_here inspect --type image localhost/pause &>/dev/null; then return; fi
  image_from localhost/pause /usr/bin/catatonit /pause --entrypoint '["/pause", "-P"]'
}

use_compose() {
  FEDAGG_COMPOSE=$(find "$(conda_prefix docker-compose)" -name docker-compose -executable ! -type d -print -quit)
  export FEDAGG_COMPOSE
}
