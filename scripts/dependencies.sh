#!/bin/bash
# Checks for, installs or lists what the groups named need.
# Usage: dependencies.sh check|install|list GROUP...
set -euo pipefail
: "${CC:=cc}" "${CXX:=$CC}" "${PKG_CONFIG:=pkg-config}" "${PROTOC_C:=protoc-c}"

# Columns: group, Debian package, what it is, and a command that succeeds if it is usable.
needs() {
  cat <<END
build   gcc                   C-compiler     compiles c stdio.h $CC
build   g++                   C++-compiler   compiles c++ cstddef $CXX
build   $(openmp_package)     OpenMP         compiles c omp.h $CC -fopenmp
build   pkg-config            pkg-config     program $PKG_CONFIG
build   protobuf-c-compiler   protoc-c       program $PROTOC_C
build   libprotobuf-c-dev     protobuf-c     library libprotobuf-c 1.3
build   libhdf5-dev           HDF5           library hdf5 1.10.3
build   zlib1g-dev            zlib           library zlib 1.2.11
build   libsentencepiece-dev  SentencePiece  library sentencepiece 0.1.96
build   libpcre2-dev          PCRE2          library libpcre2-8 10.34
build   libutf8proc-dev       utf8proc       library libutf8proc 2.3
build   libjansson-dev        Jansson        library jansson 2.13
build   libcurl4-openssl-dev  libcurl        library libcurl 7.68
build   nettle-dev            Nettle         library nettle 3.5
build   libexpat1-dev         expat          library expat 2.4
build   libzip-dev            libzip         library libzip 1.7
build   libmd4c-dev           md4c           library md4c 0.4.8
build   libmd4c-html0-dev     md4c-html      library md4c-html 0.4.8
build   libsndfile1-dev       libsndfile     library sndfile 1.0.31
build   libsoxr-dev           libsoxr        library soxr 0.1.3
build   libkissfft-dev        KissFFT        library kissfft-float 131
build   libjpeg-dev           libjpeg-turbo  library libjpeg 2.0
build   libpng-dev            libpng         library libpng 1.6.31
build   libyaml-dev           LibYAML        library yaml-0.1 0.2.2
build   libmicrohttpd-dev     libmicrohttpd  library libmicrohttpd 0.9.75
run     ca-certificates       certificates   certificates
test    libcmocka-dev         cmocka         library cmocka 1.1
test    python3-pytest        pytest         program pytest
test    python3-jsonschema    jsonschema     /usr/bin/python3 -c __import__('jsonschema')
test    protobuf-compiler     protoc         program protoc
test    hdf5-tools            h5dump         program h5dump
documents gettext             msgfmt         program msgfmt
clients chromium              Chromium       program chromium
clients chromium-driver       chromedriver   program chromedriver
python  python3-venv          Python-venv    python3 -c __import__('ensurepip')
ci      python3-pytest-xdist  pytest-xdist   /usr/bin/python3 -c __import__('xdist')
lint    clang-format          clang-format   program clang-format
lint    clang-tidy            clang-tidy     program clang-tidy
lint    libomp-dev            clang-OpenMP   compiles c omp.h clang -fopenmp
lint    shellcheck            shellcheck     program shellcheck
deb     dpkg-dev              dpkg-shlibdeps program dpkg-shlibdeps
clang   clang                 clang          program clang
clang   libomp-dev            clang-OpenMP   compiles c omp.h clang -fopenmp
clang   libclang-rt-dev       libFuzzer      has_fuzzer
release git                   git            program git
release debootstrap           debootstrap    program debootstrap
release mmdebstrap            mmdebstrap     program mmdebstrap
release qemu-user             qemu-aarch64   program qemu-aarch64
release g++-aarch64-linux-gnu cross-compiler program aarch64-linux-gnu-g++
slurm   slurmctld             slurmctld      program slurmctld
slurm   slurmd                slurmd         program slurmd
slurm   slurm-client          sbatch         program sbatch
slurm   munge                 munged         program munged
END
}

openmp_package() { if [[ $CC == *clang* ]]; then echo libomp-dev; else echo gcc; fi; }

program() { command -v "$1" >/dev/null; }

compiles() { "${@:3}" -x "$1" -include "$2" -E /dev/null >/dev/null; }

has_fuzzer() { compgen -G "$(clang -print-runtime-dir)/libclang_rt.fuzzer*" >/dev/null; }

certificates() { [[ -s /etc/ssl/certs/ca-certificates.crt ]] || ! program apt-get; }

# Prints the version found, if that is what is wrong.
library() {
  $PKG_CONFIG --atleast-version="$2" "$1" && return
  local found
  found=$($PKG_CONFIG --modversion "$1") && echo "version $found found, $2 or later needed"
  return 1
}

# Fills `problems` with a line for each thing amiss, and `packages` with what would mend them.
survey() {
  problems=() packages=()
  local group package name check found
  while read -r group package name check; do
    [[ " $* " == *" $group "* ]] || continue
    read -ra check <<<"$check"
    found=$("${check[@]}" 2>/dev/null </dev/null) && continue
    problems+=("$name: ${found:-not found}")
    [[ " ${packages[*]} " == *" $package "* ]] || packages+=("$package")
  done < <(needs)
}

give_up() {
  {
    echo "xfrun needs:"
    printf '  %s\n' "${problems[@]}"
    echo "On Debian 12, Ubuntu 22.04 or later, this gets them:"
    echo "  sudo apt-get install ${packages[*]}"
    echo "For libraries installed elsewhere, set PKG_CONFIG_PATH. See docs/install.md."
  } >&2
  exit 1
}

install_packages() {
  local apt=(env DEBIAN_FRONTEND=noninteractive apt-get -q -o DPkg::Lock::Timeout=300)
  program apt-get || return
  if ((EUID != 0)); then
    program sudo || return
    apt=(sudo "${apt[@]}")
  fi
  echo "Installing missing packages: ${packages[*]}" >&2
  # One broken source fails the update, though the others may well have what is needed.
  "${apt[@]}" update >&2
  "${apt[@]}" install -y --no-install-recommends "${packages[@]}" >&2
}

action=$1
shift
if [[ $action == list ]]; then
  needs | awk -v groups=" $* " 'index(groups, " " $1 " ") { print $2 }' | sort -u
  exit
fi
survey "$@"
if [[ $action == install && ${#problems[@]} -gt 0 ]] && install_packages; then survey "$@"; fi
[[ ${#problems[@]} -eq 0 ]] || give_up
