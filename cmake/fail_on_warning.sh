#!/bin/sh
# Runs a compiler, and fails if the compiler prints anything. It takes the place of -Werror. That
# flag would change ccache's key, so a strict build could not reuse the results of a normal build.
# ccache repeats the warnings of a cached result, so no warning is missed.
output=$("$@" 2>&1)
status=$?
[ -n "$output" ] || exit "$status"
printf '%s\n' "$output" >&2
[ "$status" -ne 0 ] || echo "error: FEDAGG_WERROR treats the warnings above as errors" >&2
exit 1
