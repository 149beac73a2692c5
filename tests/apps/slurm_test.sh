#!/usr/bin/env bash
# Submits scripts/slurm/train.sbatch to a private Slurm cluster on loopback.
# Usage: slurm_test.sh BRAID_BINARY
set -euo pipefail

if ((EUID != 0)) || ! command -v slurmctld >/dev/null; then
  echo "SKIPPED: this test needs root, and Debian's slurm-wlm and munge"
  [[ ${CI:-} == true ]] && exit 1
  exit 77
fi

root=$(cd "$(dirname "$0")/../.." && pwd)
dir=$(mktemp -d /tmp/braid-slurm-XXXXXX)
chmod 755 "$dir"
trap '"$root/tests/rigs/slurm-local.sh" down "$dir/cluster"; rm -rf "$dir"' EXIT
export SLURM_LOCAL_PORT=$((20000 + RANDOM % 5000 * 2))
"$root/tests/rigs/slurm-local.sh" up "$dir/cluster"
export SLURM_CONF=$dir/cluster/slurm.conf BRAID_BIN=$1

cd "$dir"
sbatch --wait --ntasks=2 --output=log "$root/scripts/slurm/train.sbatch" \
  "$root/tests/data/golden/mhc/run.ini" "--run.dir=my run" || { cat log; exit 1; }
cat log
grep -q 'on 2 ranks' log
grep -q '"state": "finished"' "my run/status.json"
