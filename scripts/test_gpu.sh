#!/bin/bash
# Runs every test that uses a card, all at once, since time on a card is dear. Builds nothing.
# Usage: test_gpu.sh FOLDER C_TEST...   (xfrun and the C tests lie in FOLDER)
# PARTS picks among the parts (default: unit cli memcheck racecheck); TIMEOUT is each one's seconds.
set -uo pipefail
folder=$1
shift
: "${PARTS:=unit cli memcheck racecheck}" "${TIMEOUT:=300}" "${LOGS:=$folder/gpu-logs}"
export XFRUN=$folder/xfrun XFRUN_DEVICE=cuda OMP_WAIT_POLICY=passive PYTHONUNBUFFERED=1
names=() jobs=()

start() {
  local name=$1
  shift
  (
    SECONDS=0
    timeout --verbose --kill-after=5 "$TIMEOUT" "$@"
    status=$?
    echo "$name: exit status $status after $SECONDS s"
    exit $status
  ) >"$LOGS/$name.log" 2>&1 &
  names+=("$name") jobs+=($!)
}

start_pytest() {
  local python=python3 flags
  read -ra flags <<<"${PYTEST_FLAGS:-}"
  python3 -c 'import pytest' 2>/dev/null || python=/usr/bin/python3
  # Other plug-ins on a GPU host can take seconds to import, in every worker.
  $python -c 'import xdist' 2>/dev/null && flags+=(-p xdist.plugin -n "$(nproc)")
  start cli env PYTEST_DISABLE_PLUGIN_AUTOLOAD=1 $python -m pytest -q --tb=short -m device "${flags[@]}"
}

# A test that can be cut into shards spends most of its time on the host.
start_shards() {
  local count=$1 test=$2 name=$3 shard
  shift 3
  grep -q XFRUN_SHARD "$test.c" || count=1
  for ((shard = 1; shard <= count; shard++)); do
    start "$name-$shard" env XFRUN_SHARD="$shard/$count" "$@"
  done
}

start_sanitizer() {
  local count=$1 tool=$2 test=$3
  shift
  start_shards "$count" "$test" "$tool-${test##*/}${3:+-${3##*/}}" \
    env XFRUN_SMALL=1 PATH="$PATH:${CUDA_HOME:-/usr/local/cuda}/bin" \
    compute-sanitizer --tool "$tool" --error-exitcode 1 --print-limit 10 "$folder/$test" "${@:3}"
}

if ! nvidia-smi --query-gpu=name,driver_version --format=csv,noheader 2>/dev/null; then
  echo "make test-gpu needs an NVIDIA card, and nvidia-smi finds none" >&2
  exit 1
fi
echo "Testing the programs in $folder/; logs go to $LOGS/"
mkdir -p "$LOGS"

for part in $PARTS; do
  case $part in
  unit) for test; do start_shards 6 "$test" "${test##*/}" "$folder/$test"; done ;;
  cli) start_pytest ;;
  memcheck | racecheck | initcheck | synccheck)
    # A test joins in by having a small set of cases.
    for test; do
      grep -q XFRUN_SMALL "$test.c" || continue
      if [[ $part == racecheck ]]; then
        # Looking for races is slow, and the other types share their code with these.
        start_sanitizer 4 "$part" "$test" fp16/fp16
        start_sanitizer 1 "$part" "$test" fp16/fp8 rows=520
      else
        start_sanitizer 3 "$part" "$test"
      fi
    done
    ;;
  *) echo "unknown part '$part'" >&2 && exit 2 ;;
  esac
done

failed=()
for i in "${!jobs[@]}"; do
  lines=3
  wait "${jobs[i]}" || { failed+=("${names[i]}") && lines=40; }
  echo "== ${names[i]}"
  grep -vE '^\[ +(RUN|OK) +\]' "$LOGS/${names[i]}.log" | tail -n $lines | cut -c -240
done
if [[ ${#failed[@]} -gt 0 || ${#jobs[@]} -eq 0 ]]; then
  echo "FAILED: ${failed[*]:-nothing ran}"
  exit 1
fi
echo "Passed: ${names[*]}"
