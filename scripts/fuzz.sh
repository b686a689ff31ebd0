#!/bin/bash
# Runs one libFuzzer target from test/fuzz/ on seeds taken from the fixtures.
# Usage: fuzz.sh BUILD NAME SECONDS   (the corpus grows in BUILD/NAME/, beside the log and findings)
set -euo pipefail
build=$1 name=$2 seconds=$3
folder=$build/$name
mkdir -p "$folder/corpus"

seed_files() {
  case $name in
  tokenizer_files) find test/tokenizers -type f ;;
  weight_file) find test/fixtures/lightseq test/fixtures/version-1 -type f ;;
  state_dict) find test/fuzz/state_dicts -type f ;;
  checkpoint) find test/fixtures -name '*.json' ! -name expected.json ! -name 'token*' ! -name 'vocab*' ;;
  esac
}

seed_files | while read -r file; do
  {
    # This target's inputs begin with the name of the file that they stand in for.
    [[ $name != checkpoint ]] || echo "${file#test/fixtures/}"
    cat "$file"
  } >"$folder/corpus/${file//\//-}"
done
if [[ $name == description ]]; then
  for model in t5 bert-token llama; do
    "$build/xfrun" inspect -m "test/fixtures/$model" | sed '1,/^$/d' >"$folder/corpus/$model"
  done
fi
if ! "$build/fuzz_$name" -max_total_time="$seconds" -timeout=10 -rss_limit_mb=2048 \
  -artifact_prefix="$folder/" "$folder/corpus" >"$folder/log" 2>&1; then
  tail -n 40 "$folder/log"
  echo "$name: FAILED; see $folder/log"
  exit 1
fi
echo "$name: $(tail -n 1 "$folder/log")"
