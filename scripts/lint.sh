#!/bin/bash
# Runs every linter on the files named, or on the whole tree, and fails if any of them does.
# Usage: lint.sh [FILE OR FOLDER...] -- COMPILER FLAGS
set -uo pipefail
roots=()
while [[ $1 != -- ]]; do roots+=("$1") && shift; done
shift
[[ ${#roots[@]} -gt 0 ]] || roots=(.ci base cli engine include kernels media scripts tasks test text weights)
files=$(find "${roots[@]}" -type f | sort) || exit
failed=()

# Gives the command the files that match the pattern, after any options for xargs.
check() {
  local name=$1 pattern=$2
  shift 2
  echo "  LINT  $name"
  { grep -E "$pattern" <<<"$files" || true; } | xargs -r "$@" || failed+=("$name")
}

check clang-format '\.(c|cc|h|cu|cuh)$' clang-format --dry-run --Werror
echo "  LINT  layers" && python3 scripts/check_layers.py || failed+=(layers)
check shellcheck '\.sh$|^\.ci/run$' shellcheck --external-sources
check ruff-format '\.py$' scripts/with_python.sh lint ruff format --quiet --diff
check ruff '\.py$' scripts/with_python.sh lint ruff check --quiet
check mypy '^scripts/.*\.py$' scripts/with_python.sh lint mypy --no-error-summary
# Without the toolkit's headers, C files that call CUDA cannot be parsed.
[[ $* == *cuda* ]] || files=$(grep -v ^kernels/cuda/ <<<"$files")
tidy=(-P "$(nproc)" -I '{}' clang-tidy --quiet '{}' -- -fno-caret-diagnostics "$@")
check clang-tidy '\.c$' "${tidy[@]}" -std=c11
check clang-tidy-c++ '\.cc$' "${tidy[@]}" -std=c++17

[[ ${#failed[@]} -eq 0 ]] || { echo "Failed: ${failed[*]}" >&2 && exit 1; }
