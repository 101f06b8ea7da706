# shellcheck shell=bash
# A Debian system with nothing on it. Source environment.sh first.

# Succeeds if the user is root. Otherwise says that the suite is skipped.
be_root() { ((EUID == 0)) || { say "skipped: it takes root to make a Debian root" && false; }; }

# Sets FEDAGG_DEBIAN_ROOT to the system's folder. Callers must copy the folder and not change it.
use_debian_root() {
  local folder=$FEDAGG_CACHE/debian-12
  export FEDAGG_DEBIAN_ROOT=$folder/root
  [[ ! -e $folder/complete ]] || return 0
  install_packages debootstrap || return
  say "Installing a minimal Debian 12 into $FEDAGG_DEBIAN_ROOT"
  rm -rf "$folder"
  mkdir -p "$folder"
  debootstrap --variant=minbase bookworm "$FEDAGG_DEBIAN_ROOT" >/dev/null || return
  # What Debian's own "slim" images leave out.
  local unwanted=(/usr/share/{doc,info,locale,man}) path
  for path in "${unwanted[@]}"; do
    echo "path-exclude $path/*" >>"$FEDAGG_DEBIAN_ROOT/etc/dpkg/dpkg.cfg.d/slim"
    rm -rf "${FEDAGG_DEBIAN_ROOT:?}$path"/*
  done
  rm -rf "$FEDAGG_DEBIAN_ROOT"/var/{cache/apt,lib/apt/lists}/*
  touch "$folder/complete"
}
