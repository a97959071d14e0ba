# shellcheck shell=bash
# Builds and drives the web shop outside the checkout. Sourced by ./install and ./upgrade, from the root.
checkout=$PWD
CARGO_TARGET_DIR=$(realpath -m "${CARGO_TARGET_DIR:-target}")
export CARGO_TARGET_DIR CARGO_PROFILE_DEV_DEBUG=false CARGO_INCREMENTAL=0
outside=$(mktemp -d)
started=()
trap '[ ${#started[@]} = 0 ] || kill "${started[@]}"; rm -rf "$outside"' EXIT
git clone --quiet "$checkout" "$outside/clone"

# build_shop FOLDER HOW_TO_FIND_SUREHOP, from the source in the clone
build_shop() {
  cargo new --quiet --vcs none --name fresh-shop "$1"
  cp "$outside/clone/examples/src/bin/web-shop.rs" "$1/src/main.rs"
  printf '%s\n' 'anyhow = "1"' 'axum = "0.8"' 'tokio = { version = "1", features = ["full"] }' \
    'sqlx = { version = "0.9", features = ["postgres", "runtime-tokio"] }' \
    "surehop-producer = { $2, features = [\"postgres\"] }" \
    "surehop-consumer = { $2, features = [\"postgres\"] }" >>"$1/Cargo.toml"
  cargo install --quiet --debug --root "$1" --path "$1"
}

# until_prints TEXT COMMAND...
until_prints() {
  local deadline=$((SECONDS + 60))
  until [[ $("${@:2}" 2>&1) == *"$1"* ]]; do
    [ $SECONDS -lt $deadline ] || { echo "\"${*:2}\" never printed \"$1\"" >&2 && exit 1; }
    sleep 0.2
  done
}

call() { curl --silent --show-error --fail --noproxy '*' --max-time 10 "$@"; }

# start_shop PROGRAM: sets `shop` to its address.
start_shop() {
  "$1" 127.0.0.1:0 >"$outside/address" &
  started+=($!)
  until_prints http:// cat "$outside/address"
  # shellcheck disable=SC2034 # For the caller.
  shop=$(<"$outside/address")
  rm "$outside/address"
}

stop_started() {
  kill "${started[@]}"
  for process in "${started[@]}"; do wait "$process"; done
  started=()
}
