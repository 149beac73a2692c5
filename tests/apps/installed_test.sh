#!/usr/bin/env bash
# Installs Braid, or unpacks its Debian package, and trains with that alone.
# Usage: installed_test.sh BUILD_DIR tree|deb
set -euo pipefail

dir=$(mktemp -d)
trap 'rm -rf "$dir"' EXIT
cd "$dir"
if [[ $2 == tree ]]; then
  cmake --install "$1" --prefix "$dir/first" >/dev/null
  mv first usr
elif [[ -n ${CONDA_PREFIX:-} ]] || ! command -v dpkg-shlibdeps >/dev/null; then
  echo "SKIPPED: this test needs dpkg-dev, and a build against Debian's libraries"
  exit 77
else
  cpack --config "$1/CPackConfig.cmake" -B package >/dev/null
  dpkg-deb --field package/braid_*.deb Depends | grep libhdf5-openmpi | grep openmpi-bin
  dpkg-deb --extract package/braid_*.deb .
fi

test -x usr/share/braid/scripts/slurm/train.sbatch
# The program finds its Python package, which says what a Python without packages lacks.
printf '#!/bin/sh\nexec python3 -S "$@"\n' >bare
chmod +x bare
{ BRAID_PYTHON=./bare usr/bin/braid tokenize a --tokenizer b --output c 2>&1 || true; } | grep "lacks .*transformers"
usr/bin/braid plan usr/share/braid/configs/speed-gpu.ini --model.residual=plain | grep '^494.0M parameters'
for config in usr/share/braid/configs/*.ini; do
  # Three need the user's own corpora, and three need GPUs.
  case $(basename "$config" .ini) in blend | chat | widen | deep-gpu | speed-gpu | moe-27b) continue ;; esac
  usr/bin/braid train "$config" --run.dir="runs/$(basename "$config")" --train.steps=1 \
    --train.global_batch=1 --model.layers=1 --train.eval_tokens=1 --train.threads=1 \
    --parallel.{tensor,context,pipeline}=1 | grep 'finished at step 1'
done
