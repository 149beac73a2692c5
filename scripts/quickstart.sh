#!/usr/bin/env bash
# Installs missing packages, builds, and trains a small model on two ranks, in a new folder under
# runs/. It takes the arguments of build.sh.
set -euo pipefail
cd "$(dirname "$0")/.."

scripts/build.sh "$@"

launch=(mpirun -np 2 --oversubscribe)
((EUID != 0)) || launch+=(--allow-run-as-root)
launch+=(build/bin/braid train configs/quickstart.ini "--run.dir=runs/quickstart-$(date +%Y%m%d-%H%M%S)")
echo "${launch[*]}"
exec "${launch[@]}"
