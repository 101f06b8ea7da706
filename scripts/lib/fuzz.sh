# shellcheck shell=bash

# fuzz SECONDS [TARGET...]. The corpora grow in $FEDAGG_CACHE; an input that fails is left in
# build-fuzz.
fuzz() {
  local seconds=$1 corpora=$FEDAGG_CACHE/fuzz target log
  shift
  (($# > 0)) ||
    set -- audit checkpoint configuration envelope fleet flower_app npy patch safetensors secure wire
  install_packages "${FUZZ_PACKAGES[@]}"
  build fuzz fuzzers && python3 "$ROOT/tests/fuzz/seeds.py" "$corpora" || return
  for target in "$@"; do
    log=$ROOT/build-fuzz/$target.log
    if ! "$ROOT/build-fuzz/tests/fuzz/fuzz_$target" "$corpora/$target" -max_total_time="$seconds" \
      -timeout=20 -close_fd_mask=2 -artifact_prefix="$ROOT/build-fuzz/$target-" 2>"$log"; then
      tail -n 60 "$log" >&2
      return 1
    fi
    echo "$target: $(tail -n 1 "$log")"
  done
}
