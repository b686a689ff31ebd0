#!/bin/bash
# Runs a command with the Python packages of scripts/requirements/SET.txt at hand.
# Usage: with_python.sh SET COMMAND...
# They go into an environment of their own in the user's cache. For the reference set, a python3
# that already has PyTorch and transformers is used as it is: GPU hosts often have no network.
set -euo pipefail
set_name=$1
shift
requirements=$(dirname "$0")/requirements/$set_name.txt
has_reference='import importlib.util as u, sys
sys.exit(not all(map(u.find_spec, ["torch", "transformers", "pytest"])))'

if [[ $set_name != reference ]] || ! python3 -c "$has_reference"; then
  environment=${XDG_CACHE_HOME:-$HOME/.cache}/xfrun/python-$set_name
  mkdir -p "$environment"
  (
    flock 9
    cmp -s "$requirements" "$environment/installed.txt" && exit
    echo "Installing into $environment: $(grep -v '^#' "$requirements" | xargs)" >&2
    python3 -m venv "$environment"
    "$environment/bin/pip" install --quiet --disable-pip-version-check -r "$requirements" >&2
    cp "$requirements" "$environment/installed.txt"
  ) 9>"$environment.lock"
  PATH=$environment/bin:$PATH
fi
exec "$@"
