#!/usr/bin/env bash
# Runs all tests and benchmarks of the CUDA back end on this machine's GPUs, and ends with one table.
# It needs the build of `scripts/build.sh --tests`, or lies in a bundle of scripts/bundle.sh.
#
#   scripts/check-gpu.sh [LOG_FOLDER]
#
# BRAID_ONLY=PATTERN runs only the steps whose names match, and gives them all the time. The peers
# need a python3, or a BRAID_PYTHON, with PyTorch; and Liger, if it is to be timed.
# BRAID_TEST_DEVICE=cuda-emulated rehearses it on the emulator, with tiny benchmarks.
set -euo pipefail
logs=$(realpath -m "${1:-$(mktemp -d)}")
mkdir -p "$logs"
cd "$(dirname "$0")/.."

bin=$PWD/build/bin
if [[ -x bin/braid ]]; then
  bin=$PWD/bin
  PATH=$bin:$PATH
  PYTHONPATH=$PWD/python${PYTHONPATH:+:$PYTHONPATH}
fi
if [[ ! -x $bin/braid_tests ]]; then
  echo "$bin/braid_tests is missing; run scripts/build.sh --tests" >&2
  exit 2
fi
export BRAID_TEST_DEVICE=${BRAID_TEST_DEVICE:-cuda} BRAID_SOURCE_DIR=$PWD BRAID_BIN=$bin/braid
BRAID_MPIRUN=$(command -v mpirun)
export BRAID_MPIRUN NCCL_SOCKET_IFNAME=lo NCCL_IB_DISABLE=1 NCCL_DEBUG=${NCCL_DEBUG:-WARN}
device=$BRAID_TEST_DEVICE
runs=$(mktemp -d)
trap 'jobs -p | xargs -r kill 2>/dev/null || true; rm -rf "$runs"' EXIT

budget=570
kernel_shape=(--tokens 16384 --hidden 4096)
config=configs/speed-gpu.ini
wide=(--model.{layers=1,hidden=4096,heads=32,kv_heads=8,ffn=14336,vocab=32000} --data.seq_len=4096
  --train.{global,micro}_batch=4)
quick_start=()
if [[ $device != cuda ]]; then
  budget=3000
  kernel_shape=(--tokens 16 --hidden 64)
  config=tests/data/tiny-gpu.ini
  wide=(--model.hidden=128)
  quick_start=(--train.{steps=6,global_batch=2,eval_tokens=64} --model.layers=1)
fi

# The build's own libbraid serves as the package's. In a bundle, it looks for its libraries beside it.
python=${BRAID_PYTHON:-python3}
cp -r src/braid_mhc "$runs"
ln -s "$bin"/../lib/*.so.* "$runs/braid_mhc"
ln -s libbraid.so.0 "$runs/braid_mhc/libbraid_mhc.so"
export PYTHONPATH=$runs${PYTHONPATH:+:$PYTHONPATH} PYTHONUNBUFFERED=1 PYTHONDONTWRITEBYTECODE=1

two_ranks=(mpirun --allow-run-as-root --oversubscribe --bind-to none -np 2)
# NCCL refuses two ranks on one GPU, unless each seems to be on a host of its own.
visible=${CUDA_VISIBLE_DEVICES-$(nvidia-smi --query-gpu=index --format=csv,noheader 2>/dev/null | paste -sd,)} || true
if [[ $device == cuda && $visible != *,* ]]; then
  # shellcheck disable=SC2016 # Each rank expands it.
  two_ranks+=(sh -c 'NCCL_HOSTID=rank-$OMPI_COMM_WORLD_RANK exec "$@"' sh)
fi

table=()
failed=0
is_wanted() { [[ $1 =~ ${BRAID_ONLY:-.} ]]; }
row() { if is_wanted "$1"; then table+=("$(printf '%-28s %-10s %7s  %s' "$@")"); fi; }

# step NAME SECONDS PATTERN COMMAND... gives the table a row, which ends with the log's last line that
# matches the pattern. No step outlasts the budget.
step() {
  local name=$1 limit=$(($2 * budget / 570)) pattern=$3 log=$logs/${1// /-}.log start=$SECONDS
  local result=ok status=0
  shift 3
  is_wanted "$name" || return 0
  [[ -z ${BRAID_ONLY:-} ]] || limit=$budget
  ((limit <= budget - SECONDS)) || limit=$((budget - SECONDS))
  echo "== $name"
  if ((limit > 0)); then timeout -k 2 "$limit" "$@" >"$log" 2>&1 </dev/null || status=$?; fi
  if ((limit <= 0 || status == 124 || status == 137)); then
    result="TIMED OUT"
  elif ((status != 0)); then
    result=FAILED
    pattern='^braid: |FAILED  \]|ERROR SUMMARY|failed'
  fi
  if [[ $result != ok ]]; then
    failed=1
    tail -n 15 "$log" 2>/dev/null || true
  fi
  row "$name" "$result" $((SECONDS - start)) "$(grep -sE "$pattern" "$log" | tail -n 1 | tr -s ' ')"
}

tests() { step "$1" "$2" PASSED "$bin/braid_tests" --gtest_brief=1 "--gtest_filter=$3"; }

# in_python MODULES NAME SECONDS PATTERN ARGUMENTS... is a step that needs those modules.
in_python() {
  is_wanted "$2" || return 0
  if "$python" -c "import $1; assert '$device' != 'cuda' or torch.cuda.is_available()" 2>/dev/null; then
    step "$2" "$3" "$4" "$python" "${@:5}"
  else
    row "$2" skipped 0 "it needs a $python with $1, for CUDA"
  fi
}

train=("$bin/braid" train configs/quickstart.ini "--train.device=$device" "${quick_start[@]}")
bench_step=("$bin/braid" bench step "$config" "--train.device=$device" --only plain --rounds 3)
tuning=("$bin/braid" bench tuning "$config" "--train.device=$device")
boundary=(scripts/compare_gpu.py boundary --device "$device" "${kernel_shape[@]}")
whole_step=(scripts/compare_gpu.py step --device "$device" --config "$config")

# PyTorch compiles for minutes, so it fills its cache during the tests. It ends before any timing.
if [[ -z ${BRAID_ONLY:-} ]]; then
  timeout $((budget / 2)) "$python" "${boundary[@]}" --rounds 0 >"$logs/compile-boundary.log" 2>&1 &
  timeout $((budget / 2)) "$python" "${whole_step[@]}" --rounds 0 >"$logs/compile-step.log" 2>&1 &
fi

step kernels 90 'miniature step' "$bin/braid" check --device "$device"
tests operators 60 '*MhcGolden.*:*Gradient.*:Primitives.*:Fusion.*'
tests "golden runs" 90 '*GpuGolden.*:Gpu.*'
tests resuming 120 'GpuRun.*'
step collectives 60 'send_receive over NCCL|NCCL is left out' \
  "${two_ranks[@]}" "$bin/braid" check --device "$device" --only ' over '
for route in nccl host; do
  step "two ranks over $route" 45 'valid loss' "${two_ranks[@]}" "${train[@]}" --comm.timeout=30 \
    --model.dtype=bf16 --train.stop_after=6 --train.eval_every=6 --train.micro_batch=1 \
    --parallel.pipeline=2 --train.tune=false "--comm.backend=$route" "--run.dir=$runs/$route"
done
# shellcheck disable=SC2016 # The inner shell expands them.
step "the same bits on both" 5 . bash -c \
  'losses() { grep -o "\"loss\":[^,]*" "$1/metrics.jsonl"; }; test -n "$(losses "$1")" &&
   diff <(losses "$1") <(losses "$2")' bash "$runs/nccl" "$runs/host"
step "quick start" 45 'valid loss' "${train[@]}" "--run.dir=$runs/quickstart"
in_python "torch, h5py, pytest" "PyTorch package" 90 'passed|skipped' -m pytest -q -p no:cacheprovider \
  tests/interop/test_braid_mhc.py -k gpu
for tool in memcheck racecheck; do
  if [[ $device == cuda ]] && command -v compute-sanitizer >/dev/null; then
    step "$tool" 60 SUMMARY compute-sanitizer --tool "$tool" --error-exitcode 1 \
      --target-processes all "$bin/braid" check --device cuda --only miniature
  else
    row "$tool" skipped 0 "it needs a GPU and compute-sanitizer"
  fi
done

wait
step "bench kernels" 30 '^shifted_backward' \
  "$bin/braid" bench kernels --device "$device" "${kernel_shape[@]}" --milliseconds 200
step "bench tilings" 40 cuBLASLt "${tuning[@]}"
step "bench wide tilings" 40 cuBLASLt "${tuning[@]}" "${wide[@]}"
step "bench step" 40 '^plain' "${bench_step[@]}"
step "bench step without graphs" 40 '^plain' "${bench_step[@]}" --train.graphs=false
step "bench step without tuning" 40 '^plain' "${bench_step[@]}" --train.tune=false
in_python torch profile 60 '^Result' scripts/compare_gpu.py profile --device "$device" --config "$config"
in_python torch "peers of a boundary" 120 '^Result' "${boundary[@]}"
in_python torch "peers of a step" 240 '^Result' "${whole_step[@]}"

echo
cat "$logs"/bench-kernels.log 2>/dev/null || true
# Of the tilings, those that beat the default; the logs have them all.
awk '/^[^ ]/ {problem = $0} /chosen/ && !/1.00 x/ {print problem "\n" $0}' "$logs"/bench-*tilings.log 2>/dev/null || true
grep -shE '^(\||A |Both )' "$logs"/{profile,peers-*}.log || true
printf '\n%-28s %-10s %7s\n' step result seconds
printf '%s\n' "${table[@]}"
echo "The logs are in $logs."
if ((${#table[@]} == 0)); then
  echo "No step's name matches BRAID_ONLY=$BRAID_ONLY." >&2
  exit 2
fi
exit "$failed"
