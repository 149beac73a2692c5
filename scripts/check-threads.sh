#!/usr/bin/env bash
# Runs the tests of the communicator and the HCCL libraries under ThreadSanitizer, and then short
# training runs, for the executor's streams, the saver and the read-ahead. -D options go to CMake.
set -euo pipefail
cd "$(dirname "$0")/.."

dir=build/tsan
if command -v ninja >/dev/null; then export CMAKE_GENERATOR=${CMAKE_GENERATOR:-Ninja}; fi
# GCC warns that the sanitizer ignores fences, which Asio uses only beside a mutex; and at -O1 it
# mistakes how Asio frees its coroutines. One SIMD target is enough to show what a kernel touches.
flags="-O1 -g1 -fsanitize=thread -Wno-tsan -Wno-mismatched-new-delete -DHWY_COMPILE_ONLY_STATIC"
cmake -S . -B $dir --log-level=WARNING -DCMAKE_BUILD_TYPE=None -DBRAID_CUDA=OFF \
  -DCMAKE_CXX_FLAGS="$flags" "$@"
cmake --build $dir --parallel "$(nproc)" --target braid_comm_tests braid_hccl_tests braid
export TSAN_OPTIONS="halt_on_error=1 suppressions=$PWD/tests/tsan.supp"
for tests in braid_comm_tests braid_hccl_tests; do
  # The sanitizer needs a fixed address layout, and too much memory for the huge message.
  setarch -R $dir/bin/$tests --gtest_brief=1 --gtest_filter='-*Huge*'
done

runs=$(mktemp -d)
trap 'rm -rf "$runs"' EXIT
# The sanitizer cannot see how OpenMP, Open MPI and oneDNN order their own accesses.
export OMP_NUM_THREADS=1 TSAN_OPTIONS="$TSAN_OPTIONS ignore_noninstrumented_modules=1"
for layout in parallel.zero=1 parallel.zero=3 parallel.tensor=2 parallel.context=2 parallel.pipeline=2; do
  for stop_after in 5 0; do # The second job resumes.
    mpirun --allow-run-as-root --oversubscribe --bind-to none -np 2 setarch -R $dir/bin/braid train \
      tests/data/golden/mhc/run.ini --run.dir="$runs/$layout" --$layout --train.stop_after=$stop_after \
      --train.micro_batch=1 --checkpoint.every=1 --data.valid_fraction=0.1 --train.eval_every=3 \
      --parallel.schedule=zero-bubble --run.trace=2 >/dev/null
  done
  echo "No race with $layout"
done
