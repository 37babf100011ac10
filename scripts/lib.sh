# Shared by the scripts beside it: messages, privileges, and getting the programs that they need.
# shellcheck shell=bash

set -euo pipefail

repo=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
export XDG_CACHE_HOME=${XDG_CACHE_HOME:-$HOME/.cache}
# The integration harness reads the same folders.
cache=$XDG_CACHE_HOME/podward
export PATH=$cache/tools/usr/bin:$cache/tools/bin:$PATH:$HOME/.cargo/bin:/usr/sbin:/sbin
# The shim and OCI runtime of the tests' pods: light or usual.
parts=${PODWARD_TEST_PARTS:-light}

say() { printf '==> %s\n' "$*" >&2; }

die() {
  printf 'error: %s\n' "$*" >&2
  exit 1
}

has() { command -v "$1" >/dev/null; }

as_root() {
  if ((EUID == 0)); then
    "$@"
  else
    has sudo || die "$1 needs root, and sudo is not installed. Run this script as root."
    sudo "$@"
  fi
}

require_rust() {
  local needed found
  needed=$(sed -n 's/^rust-version = "\(.*\)"/\1/p' "$repo/Cargo.toml")
  found=$(rustc --version 2>/dev/null | cut -d' ' -f2) || true
  if ! has cargo || ! printf '%s\n' "$needed" "$found" | sort --check=quiet --version-sort; then
    die "podward needs Rust $needed or later, and found ${found:-none}. Install it with rustup, then run this again."
  fi
}

target_dir() {
  cargo metadata --format-version 1 --no-deps --manifest-path "$repo/Cargo.toml" |
    sed 's/.*"target_directory":"\([^"]*\)".*/\1/'
}

# The copies are out of the way of an ordinary build of the examples, which links them dynamically.
build_workloads() {
  local name target
  target=$(target_dir)
  for name in workload gateway csi-driver device-plugin; do
    cargo rustc --locked --example "$name" -- -C target-feature=+crt-static -C strip=symbols
    install -CD "$target/debug/examples/$name" "$target/workloads/$name"
  done
}

update_package_lists() {
  [[ -z ${package_lists_updated:-} ]] || return 0
  has apt-get || die "only Debian and Ubuntu are set up automatically. Install these yourself: $*"
  as_root apt-get update -qq
  package_lists_updated=yes
}

# Arguments are PACKAGE:EVIDENCE[:EVIDENCE...]. Any one program or path of those shows that the package is not needed.
install_missing() {
  local entry evidence fields missing=()
  for entry; do
    IFS=: read -ra fields <<<"$entry"
    for evidence in "${fields[@]:1}"; do
      if has "$evidence" || [[ $evidence == /* && -e $evidence ]]; then continue 2; fi
    done
    missing+=("${fields[0]}")
  done
  ((${#missing[@]})) || return 0
  say "Installing with apt, as root: ${missing[*]}"
  update_package_lists "${missing[@]}"
  as_root env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "${missing[@]}" >&2
}

install_build_packages() {
  install_missing gcc:cc libc6-dev:/usr/include/stdio.h protobuf-compiler:protoc \
    libprotobuf-dev:/usr/include/google/protobuf/any.proto:/usr/local/include/google/protobuf/any.proto
}

install_build_and_runtime_packages() {
  install_build_packages
  install_missing containerd:containerd runc:runc iptables:iptables nftables:nft conntrack:conntrack iproute2:ip \
    containernetworking-plugins:/usr/lib/cni/bridge:/opt/cni/bin/bridge
}

install_crun_build_packages() {
  install_build_packages
  install_missing patch:patch make:make pkgconf:pkg-config python3:python3 libseccomp-dev:/usr/include/seccomp.h \
    libcap-dev:/usr/include/sys/capability.h libyajl-dev:/usr/include/yajl \
    debian-archive-keyring:/usr/share/keyrings/debian-archive-keyring.gpg
}

install_vm_disk_packages() {
  install_missing debootstrap:debootstrap e2fsprogs:mke2fs debian-archive-keyring:/usr/share/keyrings/debian-archive-keyring.gpg
}

# unpack FOLDER PACKAGE [APT OPTION...] adds a package's files to FOLDER without installing it.
unpack() (
  folder=$1 package=$2
  shift 2
  mkdir -p "$cache" "$folder"
  scratch=$(mktemp -d "$cache/download.XXXXXX")
  trap 'rm -rf "$scratch"' EXIT
  cd "$scratch" &&
    apt-get -qq -o APT::Sandbox::User=root "$@" download "$package" >&2 &&
    dpkg-deb -x ./*.deb files &&
    cp -al --remove-destination files/. "$folder"
)

# For packages that would change the machine if installed: one starts a public server, one replaces the boot busybox.
unpack_tool() {
  say "Unpacking $1 into $cache/tools"
  unpack "$cache/tools" "$1" 2>/dev/null && return
  update_package_lists "$1"
  unpack "$cache/tools" "$1" || die "apt could not download $1"
}

provide_static_busybox() {
  if ! has busybox || ldd "$(command -v busybox)" &>/dev/null; then
    unpack_tool busybox-static
    hash -r
  fi
}

# The control plane, kubectl and the kubelet, from conda-forge.
provide_kubernetes() {
  local version=1.34.3 folder=$cache/kubernetes
  [[ $("$folder/bin/kubelet" --version 2>/dev/null) != *"$version"* || ! -x $folder/bin/etcd ]] || return 0
  if ! has micromamba; then
    echo "Kubernetes $version comes from conda-forge, and micromamba is not installed. Install it, or put etcd," \
      "kubectl, kubelet, kube-apiserver, kube-scheduler and kube-controller-manager in $folder/bin." >&2
    return 1
  fi
  say "Fetching Kubernetes $version into $folder"
  rm -rf "$folder"
  micromamba create --quiet --yes --prefix "$folder" --channel conda-forge etcd kubernetes-{server,client,node}="$version" >&2
}

provide_coredns() {
  [[ ! -x $cache/tools/bin/coredns ]] || return 0
  say "Fetching CoreDNS into $cache/coredns"
  micromamba create --quiet --yes --prefix "$cache/coredns" --channel conda-forge coredns >&2 &&
    install -D "$cache/coredns/bin/coredns" "$cache/tools/bin/coredns"
}

# kubeadm, and what the tests make its images of. Its probes need etcd 3.5, which is newer than conda-forge's.
provide_kubeadm() {
  provide_kubernetes && provide_coredns && provide_layer glibc libc6 && provide_layer iptables iptables || return
  [[ ! -x $cache/etcd/usr/bin/etcd ]] || return 0
  local mirror
  mirror=$(debian_mirror)
  if [[ -z $mirror ]]; then
    echo "etcd 3.5 comes from Debian. Set PODWARD_DEBIAN_MIRROR, or put it in $cache/etcd/usr/bin." >&2
    return 1
  fi
  install_missing debian-archive-keyring:/usr/share/keyrings/debian-archive-keyring.gpg
  say "Unpacking etcd from Debian trixie into $cache/etcd"
  unpack_from_debian "$cache/etcd" etcd-server trixie "$mirror"
}

# The tests of user namespaces need both, whichever containerd the others run on. Debian's newer runc needs a newer C library.
provide_user_namespace_runtime() {
  local folder=$cache/containerd-2/usr/bin program
  provide_containerd 2 || return
  if [[ ! -e $folder ]]; then
    for program in containerd containerd-shim-runc-v2 ctr; do install -D "$(command -v "$program")" "$folder/$program"; done
  fi
  provide_from_conda runc runc=1.4
}

provide_light_parts() { "$repo/scripts/light-crun" >/dev/null && "$repo/scripts/light-shim" >/dev/null; }

# provide_from_conda PROGRAM PACKAGE puts it in $cache/PROGRAM/bin.
provide_from_conda() {
  local folder=$cache/$1
  [[ ! -x $folder/bin/$1 ]] || return 0
  if ! has micromamba; then
    echo "$2 comes from conda-forge, and micromamba is not installed. Install it, or put $1 in $folder/bin." >&2
    return 1
  fi
  say "Fetching $2 into $folder"
  micromamba create --quiet --yes --prefix "$folder" --channel conda-forge "$2" >&2
}

provide_helm() {
  ! has helm || return 0
  if ! has micromamba; then
    echo "Helm comes from conda-forge, and micromamba is not installed. Install one of the two." >&2
    return 1
  fi
  say "Fetching Helm into $cache/helm"
  micromamba create --quiet --yes --prefix "$cache/helm" --channel conda-forge kubernetes-helm >&2 &&
    install -D "$cache/helm/bin/helm" "$cache/tools/bin/helm"
}

# provide_layer NAME PACKAGE... makes an image's layer of these packages and all that they need. Nothing is installed.
provide_layer() (
  layer=$cache/layers/$1.tar
  shift
  [[ ! -e $layer ]] || exit 0
  say "Unpacking $* into $layer"
  mkdir -p "$cache/layers"
  scratch=$(mktemp -d "$cache/download.XXXXXX")
  trap 'rm -rf "$scratch"' EXIT
  apt-cache show "$1" &>/dev/null || update_package_lists "$@"
  mkdir "$scratch/partial"
  apt-get -qq -y -o APT::Sandbox::User=root -o Debug::NoLocking=true -o Dir::State::status=/dev/null \
    -o "Dir::Cache::Archives=$scratch" install --download-only --no-install-recommends "$@" >&2 || exit
  for package in "$scratch"/*.deb; do dpkg-deb -x "$package" "$scratch/files"; done
  tar -C "$scratch/files" --owner=0 --group=0 --exclude=./usr/share/{doc,locale,man} -cf "$scratch/layer.tar" .
  mv "$scratch/layer.tar" "$layer"
)

# What the tests in services::debian run.
provide_real_programs() {
  local folder
  folder=$(target_dir)/workloads
  install_missing musl-tools:musl-gcc
  provide_layer nginx nginx
  provide_layer python python3-redis
  provide_layer redis redis-server
  provide_layer glibc libc6
  cc -Wall -Werror -o "$folder/lookup-glibc" "$repo/integration/programs/lookup.c" -lresolv
  musl-gcc -Wall -Werror -static -o "$folder/lookup-musl" "$repo/integration/programs/lookup.c"
}

# build_program KIND NAME builds a test or a bench, and prints its path.
build_program() {
  cargo test --locked "--$1" "$2" --no-run --message-format json-render-diagnostics |
    sed -n 's/.*"executable":"\([^"]*\/'"$2"'-[^"/]*\)".*/\1/p'
}

# Builds a released podward from git history into the cache, where the upgrade tests look for it.
build_release() (
  commit=$1 program=$cache/releases/$1/podward
  [[ ! -x $program ]] || exit 0
  git -C "$repo" cat-file -e "$commit^{commit}" ||
    die "the upgrade tests build release $commit, which git cannot find here. In a shallow clone, run: git fetch --unshallow"
  say "Building release $commit into $cache/releases"
  target=$(target_dir) source=$(mktemp -d)
  trap 'rm -rf "$source"' EXIT
  git -C "$repo" archive "$commit" | tar -x -C "$source"
  cd "$source" || exit
  # As an example of another package it shares the tests' build of the dependencies, and overwrites nothing.
  sed -i "s/^name = \"podward\"$/name = \"podward-$commit\"/" Cargo.toml Cargo.lock
  sed -i 's/^\[package\]$/&\nautobins = false/' Cargo.toml
  printf '\n[[example]]\nname = "podward"\npath = "src/main.rs"\n' >>Cargo.toml
  CARGO_INCREMENTAL=0 cargo rustc --locked --target-dir "$target" --example podward -- -C strip=debuginfo
  install -D "$target/debug/examples/podward" "$program.$$"
  mv "$program.$$" "$program"
)

# build_releases TEST_PROGRAM [FILTER...] builds those that the chosen tests upgrade from. integration/upgrade/mod.rs lists them.
build_releases() {
  local commit
  for commit in $("$@" --list --format terse | sed -n 's/.*::from_\([0-9a-f]*\)::.*/\1/p' | sort -u); do
    build_release "$commit"
  done
}

# run_soak VERSION [OPTION...] needs the workloads built. An empty VERSION is this machine's containerd.
run_soak() {
  local version=$1 program
  shift
  say "Building the soak"
  program=$(build_program bench soak) || return
  [[ $parts == usual ]] || provide_light_parts || return
  say "Soaking, as root. The report comes at the end."
  as_root env "PATH=$PATH" "XDG_CACHE_HOME=$XDG_CACHE_HOME" "PODWARD_TEST_PARTS=$parts" \
    ${version:+"PODWARD_TEST_CONTAINERD=$version"} "$program" "$@"
}

# run_long FILTER [VARIABLE=VALUE...] runs the long form of some integration tests, and shows what they print.
run_long() {
  local filter=$1 version=${PODWARD_TEST_CONTAINERD:-}
  shift
  # This sets the machine up, builds the tests, and shows that the harness works here.
  scripts/test ${version:+--containerd "$version"} harness_checks:: >&2
  say "Running $filter, as root. The report comes at the end."
  as_root env "PATH=$PATH" "XDG_CACHE_HOME=$XDG_CACHE_HOME" "PODWARD_TEST_PARTS=$parts" ${version:+"PODWARD_TEST_CONTAINERD=$version"} \
    ${PODWARD_TEST_BINARY:+"PODWARD_TEST_BINARY=$PODWARD_TEST_BINARY"} "$@" "$(build_program test integration)" --include-ignored --nocapture "$filter"
}

# Prints 1.6, 1.7 or 2 for a full version on stdin.
series() { sed -E 's/^([0-9]+:|v)//; s/^(1\.[0-9]+|[0-9]+).*/\1/'; }

series_of() { "$1" --version 2>/dev/null | cut -d' ' -f3 | series; }

debian_mirror() {
  if [[ -n ${PODWARD_DEBIAN_MIRROR:-} ]]; then
    echo "$PODWARD_DEBIAN_MIRROR"
  else
    # shellcheck disable=SC2016 # apt expands this itself
    apt-get indextargets --format '$(REPO_URI)' 'Origin: Debian' 'Label: Debian' | sed -n 1p
  fi
}

# with_debian deb|deb-src SUITE MIRROR COMMAND... adds apt's options to the command. They name package lists of its own,
# so that the machine's stay as they are.
with_debian() (
  kind=$1 suite=$2 mirror=$3
  shift 3
  lists=$(mktemp -d)
  trap 'rm -rf "$lists"' EXIT
  mkdir -p "$lists/lists/partial"
  keyring=${PODWARD_DEBIAN_KEYRING:-/usr/share/keyrings/debian-archive-keyring.gpg}
  echo "$kind [signed-by=$keyring] $mirror $suite main" >"$lists/sources.list"
  options=(-o "Dir::Etc::SourceList=$lists/sources.list" -o Dir::Etc::SourceParts=- -o "Dir::State::Lists=$lists/lists"
    -o "Dir::Cache=$lists" -o Acquire::Languages=none -o APT::Sandbox::User=root)
  apt-get -qq "${options[@]}" update >&2 && "$@" "${options[@]}"
)

# unpack_from_debian FOLDER PACKAGE SUITE MIRROR
unpack_from_debian() { with_debian deb "$3" "$4" unpack "$1" "$2/$3"; }

# Makes containerd 1.6, 1.7 or 2 available to the harness, or says how to and fails.
provide_containerd() {
  local wanted=$1 folder=$cache/containerd-$1 version mirror
  local -A suites=([1.6]=bookworm [1.7]=trixie [2]=sid)
  [[ $(series_of "$folder/usr/bin/containerd") != "$wanted" && $(series_of containerd) != "$wanted" ]] || return 0

  for version in $(apt-cache madison containerd | awk '/Packages$/ { print $3 }'); do
    [[ $(series <<<"$version") == "$wanted" ]] || continue
    say "Unpacking containerd $version into $folder"
    unpack "$folder" "containerd=$version" && return
  done

  mirror=$(debian_mirror)
  if [[ -n $mirror ]]; then
    install_missing debian-archive-keyring:/usr/share/keyrings/debian-archive-keyring.gpg
    say "Unpacking containerd $wanted from Debian ${suites[$wanted]} into $folder"
    unpack_from_debian "$folder" containerd "${suites[$wanted]}" "$mirror" &&
      [[ $(series_of "$folder/usr/bin/containerd") == "$wanted" ]] && return
  fi
  rm -rf "$folder"
  cat >&2 <<MESSAGE
containerd $wanted cannot be had from this machine's package sources. Do one of these:
  - set PODWARD_DEBIAN_MIRROR to the URL of a Debian mirror, and, if this machine's Debian keys are too old for
    ${suites[$wanted]}, PODWARD_DEBIAN_KEYRING to a newer keyring file;
  - put its containerd, containerd-shim-runc-v2 and ctr in $folder/usr/bin.
MESSAGE
  return 1
}
