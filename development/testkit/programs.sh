# shellcheck shell=bash
# Finds the server programs, and installs those that are missing. Sourced by ./dev and ./server.
# SUREHOP_TEST_STACK is "system" (PATH, then Debian's layout), "oldest" (the same, but with the
# oldest PostgreSQL and MySQL that the manual names), "conda" (conda-forge's builds), or "latest"
# (the same, but with the newest RabbitMQ that can be had).

if [ "$(id -u)" = 0 ]; then
  cache=/var/cache/surehop # PostgreSQL refuses root, and other users cannot read root's home.
else
  cache=${XDG_CACHE_HOME:-$HOME/.cache}/surehop
fi

case ${SUREHOP_TEST_STACK:=system} in
  conda) PATH=$cache/conda/bin:$PATH ;;
  latest) PATH=$cache/latest/debian/usr/lib/rabbitmq/bin:$cache/latest/bin:$cache/conda/bin:$PATH ;;
  system) PATH=$PATH:/usr/sbin:$(printf '%s\n' /usr/lib/postgresql/*/bin | sort -V | tail -1):$cache/conda/bin ;;
  oldest) PATH=$cache/oldest-postgres/bin:$cache/oldest-mysqld/bin:$PATH:/usr/sbin:$cache/conda/bin ;;
  *) echo "SUREHOP_TEST_STACK must be system, oldest, conda or latest" >&2 && exit 2 ;;
esac

has() { command -v "$1" >/dev/null; }

# conda_install FOLDER PACKAGE...
conda_install() {
  local client action=create folder=$cache/$1
  shift
  client=$(command -v micromamba mamba conda | head -1)
  [ -n "$client" ] || return 1
  [ ! -d "$folder/conda-meta" ] || action=install
  echo "Installing $* from conda-forge into $folder" >&2
  (umask 022 && "$client" "$action" -q -y -p "$folder" --override-channels -c conda-forge "$@" >&2)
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
  if [[ $SUREHOP_TEST_STACK == conda || $SUREHOP_TEST_STACK == latest ]] && [ -n "${3:-}" ]; then
    [ -x "$cache/conda/bin/$1" ] || conda_install conda "$3" && return
    echo "The $SUREHOP_TEST_STACK stack needs $3 from conda-forge. Install micromamba, and run this again." >&2
  else
    has "$1" || { [ -n "${3:-}" ] && conda_install conda "$3"; } || apt_install "$2" && return
    echo "$1 is missing. Install it, on Debian with: apt-get install $2" >&2
  fi
  exit 1
}

# Unpacks Debian unstable's RabbitMQ, which is the same for every architecture. apt works in a
# folder of its own, and checks the archive's signature.
unpack_unstable_rabbitmq() (
  keys=/usr/share/keyrings/debian-archive-keyring.gpg
  has apt-get && [ -f $keys ] || exit 1
  # shellcheck disable=SC2016 # The variable is apt's.
  mirror=$(apt-get indextargets --no-release-info --format '$(REPO_URI)' | grep -m1 '/debian/$') || exit 1
  work=$(mktemp -d) && trap 'rm -rf "$work"' EXIT
  cd "$work" && mkdir -p lists/partial cache parts || exit 1
  echo "deb [signed-by=$keys] $mirror unstable main" >sources.list
  apt=(apt-get -qq -o "Dir::Etc::sourcelist=$work/sources.list" -o "Dir::Etc::sourceparts=$work/parts"
    -o "Dir::State::lists=$work/lists" -o Dir::State::status=/dev/null -o "Dir::Cache=$work/cache"
    -o "APT::Sandbox::User=$(id -un)")
  echo "Unpacking Debian unstable's rabbitmq-server into $cache/latest" >&2
  "${apt[@]}" update >&2 && "${apt[@]}" download rabbitmq-server >&2 &&
    dpkg -x rabbitmq-server_*.deb unpacked && mv -T unpacked "$cache/latest/debian"
)

need_rabbitmq() {
  if [ "$SUREHOP_TEST_STACK" != latest ]; then
    need rabbitmq-server rabbitmq-server rabbitmq-server=4.2
    return
  fi
  [[ $(command -v rabbitmq-server) == "$cache"/latest/* ]] ||
    conda_install latest 'rabbitmq-server>=4.3' 2>/dev/null ||
    { conda_install latest erlang=29 && unpack_unstable_rabbitmq; } && return
  echo "RabbitMQ 4.3 or later cannot be had. It takes micromamba, and either a build on conda-forge or a" \
    "Debian mirror that serves unstable. SUREHOP_TEST_STACK=conda runs on RabbitMQ 4.2." >&2
  exit 1
}

# need_database PROGRAM DEBIAN_PACKAGE CONDA_PACKAGE OLDEST_VERSION NEWEST_VERSION
# An old one has a folder to itself, or installing the other would upgrade it.
need_database() {
  if [ "$SUREHOP_TEST_STACK" != oldest ]; then
    need "$1" "$2" "$3=$5"
  elif ! [ -x "$cache/oldest-$1/bin/$1" ] && ! conda_install "oldest-$1" "$3=$4"; then
    echo "The oldest stack needs $3 $4 from conda-forge. Install micromamba, and run this again." >&2
    exit 1
  fi
}

need_postgres() { need_database postgres postgresql postgresql 14 18; }
need_mysql() { need_database mysqld mariadb-server mysql-server 8.0.33 9; }
need_redis() { need redis-server redis-server redis-server=8; }

# Diesel's blocking connections link to the databases' own client libraries.
need_diesel_libraries() {
  need pkg-config pkg-config
  pkg-config --exists libpq || apt_install libpq-dev
  pkg-config --exists libmariadb || pkg-config --exists mysqlclient || apt_install libmariadb-dev
}

# on_adapters CARGO_COMMAND [ARGUMENT...], from the checkout's root. It shares the root's builds.
on_adapters() {
  need_diesel_libraries
  CARGO_TARGET_DIR=$(realpath -m "${CARGO_TARGET_DIR:-target}") cargo "$1" --manifest-path adapters/Cargo.toml "${@:2}"
}
