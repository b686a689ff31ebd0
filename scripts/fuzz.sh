#!/bin/bash
# Runs one libFuzzer target from test/fuzz/ until it has had so many seconds of CPU time.
# Usage: fuzz.sh BUILD NAME SECONDS   (the corpus grows in BUILD/NAME/, beside the log and findings)
set -euo pipefail
build=$1 name=$2 seconds=$3
folder=$build/$name corpus=$build/$name/corpus
mkdir -p "$corpus"
# shellcheck source=test/fuzz/seeds.sh
. test/fuzz/seeds.sh
"seed_$name"

target=("$build/fuzz_$name" -timeout=10 -rss_limit_mb=2048 -timeout_exitcode=70)
used=0 ticks=$(getconf CLK_TCK) fuzzer=
trap 'kill $fuzzer 2>/dev/null || true' EXIT

# Without -keep_seed, a large file would give way to a small one that reaches the same code but
# leaves nothing to mutate.
run_for_the_rest() {
  "${target[@]}" -keep_seed=1 -entropic_scale_per_exec_time=1 -purge_allocator_interval=-1 \
    -print_final_stats=1 -artifact_prefix="$folder/" "$corpus" >>"$folder/log" 2>&1 &
  fuzzer=$!
  # -max_total_time counts the clock, which on a busy machine says little. Fields 14 to 17 are the
  # user and system time of the process and of its children.
  local before=$used stat
  while ((used < seconds)) && sleep 1 && read -ra stat 2>/dev/null <"/proc/$fuzzer/stat"; do
    used=$((before + (stat[13] + stat[14] + stat[15] + stat[16]) / ticks))
  done
  # On this signal libFuzzer finishes its input and ends in good order.
  ((used < seconds)) || kill -USR1 $fuzzer
  wait $fuzzer
}

# -timeout counts the clock too, so an input is to blame only if it is slow a second time.
was_a_stall() {
  local input
  input=$(sed -n 's/.*Test unit written to //p' "$folder/log" | tail -n 1)
  (($1 == 70)) && "${target[@]}" "$input" >>"$folder/log" 2>&1 && mv "$input" "$corpus/"
}

: >"$folder/log"
while ((used < seconds)); do
  run_for_the_rest || was_a_stall $? || {
    tail -n 60 "$folder/log"
    echo "$name: FAILED after $used CPU seconds; see $folder/log"
    exit 1
  }
done
awk -v start="$name: $used CPU seconds" '
  $3 == "cov:" { edges = $4; if (!first && $2 == "INITED") first = edges }
  /^stat::number_of_executed_units/ { runs += $2 }
  END { print start ", " runs " inputs, " edges " edges (" first " at the start)" }' "$folder/log"
