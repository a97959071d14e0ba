# shellcheck shell=bash
# Finds the server programs, and installs those that are missing. Sourced by ./dev and ./server.
# SUREHOP_TEST_STACK is "system" (PATH, then Debian's layout) or "conda" (conda-forge's builds).

if [ "$(id -u)" = 0 ]; then
  cache=/var/cache/surehop # PostgreSQL refuses root, and other users cannot read root's home.
else
  cache=${XDG_CACHE_HOME:-$HOME/.cache}/surehop
fi

case ${SUREHOP_TEST_STACK:=system} in
  conda) PATH=$cache/conda/bin:$PATH ;;
  system) PATH=$PATH:/usr/sbin:$(printf '%s\n' /usr/lib/postgresql/*/bin | sort -V | tail -1):$cache/conda/bin ;;
  *) echo "SUREHOP_TEST_STACK must be system or conda" >&2 && exit 2 ;;
esac

has() { command -v "$1" >/dev/null; }

conda_install() {
  local client action=create
  client=$(command -v micromamba mamba conda | head -1)
  [ -n "$client" ] || return 1
  [ ! -d "$cache/conda/conda-meta" ] || action=install
  echo "Installing $* from conda-forge into $cache/conda" >&2
  (umask 022 && "$client" "$action" -q -y -p "$cache/conda" --override-channels -c conda-forge "$@" >&2)
}

apt_install() {
  local sudo=()
  [ "$(id -u)" = 0 ] || sudo=(sudo)
  has apt-get && has "${sudo[0]:-env}" || return 1
  echo "Installing $* with apt" >&2
  "${sudo[@]}" apt-get update -qq >&2 &&
    "${sudo[@]}" env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq "$@" >&2
}

# need PROGRAM DEBIAN_PACKAGE [CONDA_PACKAGE]
need() {
  if [ "$SUREHOP_TEST_STACK" = conda ] && [ -n "${3:-}" ]; then
    [ -x "$cache/conda/bin/$1" ] || conda_install "$3" && return
    echo "The conda stack needs $3 from conda-forge. Install micromamba, and run this again." >&2
  else
    has "$1" || { [ -n "${3:-}" ] && conda_install "$3"; } || apt_install "$2" && return
    echo "$1 is missing. Install it, on Debian with: apt-get install $2" >&2
  fi
  exit 1
}
