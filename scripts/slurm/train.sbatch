#!/usr/bin/env bash
# Trains under Slurm, with one rank for each task:
#
#   sbatch [--nodes=4 --ntasks-per-node=2 --cpus-per-task=32 ...] \
#       scripts/slurm/train.sbatch CONFIG [--section.key=value ...]
#
# Submit it from Braid's folder, or set BRAID_BIN to the program. Submitting the same command again
# resumes from the newest checkpoint.
#SBATCH --job-name=braid
#SBATCH --open-mode=append
set -euo pipefail

braid=${BRAID_BIN:-build/bin/braid}
if ! command -v "$braid" >/dev/null; then
  echo "train.sbatch: cannot run $braid from $PWD; build it, or set BRAID_BIN" >&2
  exit 2
fi

# Since Slurm 22.05, srun does not inherit --cpus-per-task.
exec srun --mpi="${SLURM_MPI_TYPE:-pmix}" --kill-on-bad-exit \
  ${SLURM_CPUS_PER_TASK:+"--cpus-per-task=$SLURM_CPUS_PER_TASK"} "$braid" train "$@"
