#!/usr/bin/env bash
# Installs missing packages, builds, and trains a small model on two ranks, in a new folder under
# runs/. Then it shows a sample, and writes a report. It takes the arguments of build.sh.
set -euo pipefail
cd "$(dirname "$0")/.."

scripts/build.sh "$@"

dir=runs/quickstart-$(date +%Y%m%d-%H%M%S)
launch=(mpirun -np 2 --oversubscribe)
((EUID != 0)) || launch+=(--allow-run-as-root)
show() { printf '\n$ %s\n' "$*" && "$@"; }
show "${launch[@]}" build/bin/braid train configs/quickstart.ini "--run.dir=$dir"
show build/bin/braid generate "$dir" --prompt '#include'
show build/bin/braid report "$dir"
