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

"$build/fuzz_$name" -timeout=10 -rss_limit_mb=2048 -entropic_scale_per_exec_time=1 \
  -purge_allocator_interval=-1 -print_final_stats=1 -artifact_prefix="$folder/" \
  "$corpus" >"$folder/log" 2>&1 &
fuzzer=$!
trap 'kill $fuzzer 2>/dev/null || true' EXIT

# -max_total_time counts the clock, which on a busy machine says little. Fields 14 to 17 are the
# user and system time of the process and of its children.
used=0 ticks=$(getconf CLK_TCK)
while ((used < seconds)) && sleep 1 && read -ra stat 2>/dev/null <"/proc/$fuzzer/stat"; do
  used=$(((stat[13] + stat[14] + stat[15] + stat[16]) / ticks))
done
# On this signal libFuzzer finishes its input and ends in good order.
((used < seconds)) || kill -USR1 $fuzzer
if ! wait $fuzzer || ((used < seconds)); then
  tail -n 60 "$folder/log"
  echo "$name: FAILED after $used CPU seconds; see $folder/log"
  exit 1
fi
awk -v start="$name: $used CPU seconds" '
  $3 == "cov:" { edges = $4; if ($2 == "INITED") first = edges }
  /^stat::number_of_executed_units/ { runs = $2 }
  END { print start ", " runs " inputs, " edges " edges (" first " at the start)" }' "$folder/log"
