#!/bin/bash
# Runs one xfrun command over a corpus as a Slurm job array, resumes the shards that fail, and
# merges the results once every shard has the right number of lines.
set -euo pipefail

usage() {
  cat <<'EOF'
Usage: xfrun-slurm-array -n SHARDS -i INPUT -o OUTPUT [-r RETRIES] [-s SBATCH_OPTION]... -- XFRUN COMMAND [OPTION]...

  xfrun-slurm-array -n 8 -i corpus.en.gz -o corpus.de.gz -s --gres=gpu:1 -s --time=2:00:00 \
      -- xfrun translate -m model.pb --beam 4

It waits for the array, and submits unfinished shards again up to RETRIES times (default 3).
Shards and logs lie in OUTPUT.parts until they are merged; the same command goes on from them.
Exit status: 0 done, 1 failed, 2 wrong usage, 3 done but some lines failed.
EOF
}

say() { printf 'slurm-array: %s\n' "$*" >&2; }
die() { say "$2"; exit "$1"; }

# A part keeps the output's name, from which xfrun takes the format.
part() { printf '%s/%s-%s' "$parts" "$1" "${output##*/}"; }
status_of() { cat "$parts/$1.status" 2>/dev/null || true; }

# What each task of the array runs: Slurm starts this same script with --task.
run_task() {
  local shard=$SLURM_ARRAY_TASK_ID status=0
  "$@" -i "$input" -o "$(part "$shard")" --shard "$shard/$shards" --resume || status=$?
  echo "$status" >"$parts/$shard.status"
  ((status == 3)) || exit "$status"
}

# Counts as xfrun does: through gzip and UTF-16, and with a last line that has no newline.
count_lines() {
  local decode=(cat)
  case $(gzip -cdf <"$1" | od -An -tx1 -N4 | tr -d ' ' || true) in
    fffe0000 | 0000feff) decode=(iconv -c -f UTF-32 -t UTF-8) ;;
    fffe* | feff*) decode=(iconv -c -f UTF-16 -t UTF-8) ;;
  esac
  gzip -cdf <"$1" | "${decode[@]}" | LC_ALL=C sed -n '$=' | awk '{ n = $0 } END { print n ? n : 0 }'
}

# xfrun checks only the shards that it resumes, so finished ones are guarded here.
claim_parts() {
  local record
  record=$(cksum <"$input"; printf '%q ' "$shards" "$@")
  mkdir -p "$parts"
  [[ ! -e $parts/command || $(<"$parts/command") == "$record" ]] ||
    die 1 "$parts is from another input or command; remove it to start over"
  printf '%s\n' "$record" >"$parts/command"
}

unfinished_shards() {
  local shard list=
  for ((shard = 1; shard <= shards; shard++)); do
    [[ $(status_of "$shard") == [03] ]] || list+=,$shard
  done
  echo "${list#,}"
}

submit_and_wait() {
  local list=$1 job shard
  shift
  for shard in ${list//,/ }; do rm -f "$parts/$shard.status"; done
  exec 3< <(sbatch --parsable --wait --job-name=xfrun "${sbatch_options[@]}" --array="$list" \
    --open-mode=append --output="${parts//%/%%}/%a.log" "${BASH_SOURCE[0]}" \
    --task "$shards" "$input" "$output" "$@")
  read -r job <&3 || die 1 "sbatch refused the job"
  job=${job%%;*}
  say "job $job runs shards $list"
  # shellcheck disable=SC2064  # the job's number is meant to be filled in now
  trap "scancel $job; die 1 'interrupted; the same command goes on from here'" INT TERM
  read -r _ <&3 || true
  trap - INT TERM
  for shard in ${list//,/ }; do
    [[ $(status_of "$shard") != 2 ]] || die 2 "$(tail -n 1 "$parts/$shard.log")"
  done
}

merge() {
  local total shard wanted found status=0
  total=$(count_lines "$input")
  : >"$parts/merged"
  for ((shard = 1; shard <= shards; shard++)); do
    wanted=$((total * shard / shards - total * (shard - 1) / shards))
    found=$(gzip -cdf <"$(part "$shard")" | wc -l)
    ((found == wanted)) ||
      die 1 "$(part "$shard") has $found lines, not $wanted; remove it and $shard.status, and run again"
    cat -- "$(part "$shard")" >>"$parts/merged"
    if [[ $(status_of "$shard") == 3 ]]; then
      status=3
      grep -a '^xfrun: error: line ' "$parts/$shard.log" >&2 || true
    fi
  done
  mv -- "$parts/merged" "$output"
  rm -r -- "$parts"
  say "wrote $total lines to $output"
  exit "$status"
}

if [[ ${1:-} == --task ]]; then
  shards=$2 input=$3 output=$4 parts=$4.parts
  run_task "${@:5}"
  exit
fi

shards='' input='' output='' retries=3 sbatch_options=()
[[ ${1:-} != --help ]] || set -- -h
while getopts n:i:o:r:s:h flag; do
  case $flag in
    n) shards=$OPTARG ;;
    i) input=$OPTARG ;;
    o) output=$OPTARG ;;
    r) retries=$OPTARG ;;
    s) sbatch_options+=("$OPTARG") ;;
    h) usage; exit ;;
    *) exit 2 ;;
  esac
done
shift $((OPTIND - 1))
[[ $shards && $input && $output && $# -ge 2 ]] || { usage >&2; exit 2; }
[[ $shards =~ ^[1-9][0-9]*$ && $retries =~ ^(0|[1-9][0-9]*)$ ]] || die 2 "-n and -r take whole numbers"
[[ $output != *.npy ]] || die 2 "arrays cannot be joined end to end; write *.jsonl"
[[ -f $input ]] || die 1 "$input is not a file"
[[ ! $input -ef $output ]] || die 2 "the output is the same file as the input"
command -v sbatch >/dev/null || die 1 "sbatch is not installed"
input=$(realpath -s -- "$input") output=$(realpath -ms -- "$output")
parts=$output.parts

claim_parts "$@"
for ((attempt = 0; ; attempt++)); do
  list=$(unfinished_shards)
  [[ $list ]] || merge
  ((attempt <= retries)) || die 1 "shards $list are still unfinished; their logs are in $parts"
  submit_and_wait "$list" "$@"
done
