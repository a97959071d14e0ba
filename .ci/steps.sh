# shellcheck shell=bash
# How ./run times its steps, runs them side by side, and keeps its builds.

clock() { printf '%d:%02d' $(($1 / 60)) $(($1 % 60)); }

step() {
  local start=$SECONDS
  echo "== [$(clock $start)] $*"
  "$@"
  echo "== took $(clock $((SECONDS - start))): $*"
}

# side_by_side FUNCTION...: runs them at once, and prints each one's output whole when it ends.
# The first that fails stops the others.
side_by_side() (
  local lane ended status logs
  local -A running
  logs=$(mktemp -d)
  trap 'for lane in "${!running[@]}"; do kill -- "-$lane" || true; done; wait; rm -r "$logs"' EXIT
  trap 'exit 130' INT TERM
  echo "== [$(clock $SECONDS)] side by side: $*"
  set -m # A process group for each, so that all of it can be stopped.
  for lane; do
    "$lane" </dev/null >"$logs/$lane" 2>&1 &
    running[$!]=$lane
  done
  set +m
  while [ ${#running[@]} -gt 0 ]; do
    wait -n -p ended "${!running[@]}" && status=0 || status=$?
    lane=${running[$ended]}
    unset "running[$ended]"
    cat "$logs/$lane"
    [ $status = 0 ] || { echo "== [$(clock $SECONDS)] $lane failed" && exit $status; }
  done
)

# Builds in FOLDER, so that a fresh clone finds its dependencies built. CARGO_TARGET_DIR comes first.
use_lasting_target_folder() {
  export CARGO_TARGET_DIR=${CARGO_TARGET_DIR:-$1}
  mkdir -p "$CARGO_TARGET_DIR"
  # Runs would overwrite each other's programs, so the script starts again under a lock.
  [ -n "${SUREHOP_CI_HAS_LOCK:-}" ] ||
    SUREHOP_CI_HAS_LOCK=1 exec flock --verbose --timeout 3600 --close "$CARGO_TARGET_DIR/ci.lock" bash .ci/run
  # Cargo goes by the files' times, and could take another checkout's build of our crates for this one's.
  rm -rf "$CARGO_TARGET_DIR"/*/.fingerprint/surehop*
}

# The tests' servers then wait for no disk. No test loses power, so none can tell.
use_memory_for_temporary_files() {
  local free_gib options
  options=$(findmnt --noheadings --output OPTIONS /dev/shm) || return 0
  free_gib=$(df --output=avail --block-size=1G /dev/shm | tail -1)
  if [ "$free_gib" -ge 16 ] && [[ $options != *noexec* ]]; then export TMPDIR=/dev/shm; fi
}
