#!/bin/bash
# The slow checks before a release. They need root, Debian 12, micromamba and the network.
# Usage: run.sh WORK_FOLDER [CHECK...]   (default: all of them; each leaves a log in the folder)
# shellcheck disable=SC2317  # the checks are called by name
set -uo pipefail
mkdir -p "$1"
work=$1 absolute_work=$(realpath "$1")
shift
# Each check says in full how it builds.
unset MAKEFLAGS MFLAGS MAKELEVEL BUILD CUDA CUDA_ARCH

# shellcheck source=scripts/release/toolchains.sh
. scripts/release/toolchains.sh
# shellcheck source=scripts/release/fresh_systems.sh
. scripts/release/fresh_systems.sh

# Makes the folder afresh from the source tarball.
unpack_source() {
  rm -rf "$1" "$work/dist"
  make dist BUILD="$work/dist"
  mkdir "$1"
  tar -xf "$work"/dist/xfrun-*.tar.gz -C "$1" --strip-components=1
}

check_fuzz() { make fuzz BUILD="$work"; }

check_damage() {
  make CUDA=0 BUILD="$work/cpu"
  XFRUN=$work/cpu/xfrun XFRUN_DAMAGE_COUNT=2000 pytest test/test_damaged_files.py
}

check_clients() { make CUDA=0 BUILD="$work/cpu" test-clients; }

# Only the plain build shows whether memory is flat, as a sanitizer holds freed memory back.
check_soak() {
  make CUDA=0 BUILD="$work/cpu"
  XFRUN=$work/cpu/xfrun XFRUN_SOAK=20000 pytest -s test/test_serve_soak.py
}

# CI has run these tests under ASan and UBSan, with a shorter soak.
serves_under() {
  make CUDA=0 BUILD="$work/$1" SANITIZE="$1" CFLAGS='-O1 -g'
  XFRUN=$work/$1/xfrun XFRUN_SOAK=10000 TSAN_OPTIONS=halt_on_error=1 pytest test/test_serve*.py
}
check_asan() { serves_under address; }
# TSan cannot see libgomp's barriers. The server's own threads are not OpenMP's.
check_tsan() { OMP_THREAD_LIMIT=1 serves_under thread; }

check_slurm() {
  scripts/dependencies.sh install slurm
  make CUDA=0 BUILD="$work/cpu"
  XFRUN=$work/cpu/xfrun scripts/cluster/with-local-slurm.sh pytest test/test_slurm.py
}

[[ $# -gt 0 ]] || set -- gcc clang cuda12 conda aarch64 fresh_run fresh_test tarball deb \
  clients soak asan tsan slurm damage fuzz
failed=0
for name; do
  SECONDS=0
  (
    set -ex
    "check_$name"
  ) >"$work/$name.log" 2>&1 </dev/null
  # Testing the subshell directly would switch off its set -e.
  status=$? verdict=passed
  ((status == 0)) || verdict=FAILED failed=1
  printf '%-11s %s in %d s (%s)\n' "$name" $verdict $SECONDS "$work/$name.log"
done
exit $failed
