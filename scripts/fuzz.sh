#!/usr/bin/env bash
# Runs one target of tests/fuzz/ under libFuzzer, AddressSanitizer and UBSan.
#
#   scripts/fuzz.sh config|csv|data_headers|frames|rank_table [SECONDS]
set -euo pipefail
cd "$(dirname "$0")/.."

target=${1:-}
sources=(src/braid/base/{file,text}.cpp "tests/fuzz/$target.cpp")
seeds=()
libraries=(-lfmt -lcrypto)
case $target in
  config)
    sources+=(src/braid/base/units.cpp src/braid/config/*.cpp src/braid/hf/config_json.cpp)
    seeds=(configs)
    # A config reads the model in its train.init. That code comes from scripts/build.sh's libraries.
    read -ra hdf5 <<<"$(pkg-config --libs hdf5-openmpi ompi-c)"
    libraries=(build/src/braid/libbraid_{hf,checkpoint,model,ops,graph,kernels,comm_mpi,comm,device,base}.a
      "${hdf5[@]}" -lspdlog "${libraries[@]}" -z muldefs) # The instrumented copies come first.
    ;;
  csv) sources+=(src/braid/{base/csv,planner/validator,tools/plan/buffer_list}.cpp) ;;
  data_headers) sources+=(src/braid/data/headers.cpp) ;;
  frames) sources+=(src/braid/comm/topology/member.cpp src/braid/comm/tcp/{frames,ledger,secret}.cpp) ;;
  rank_table) sources+=(src/braid/comm/topology/{member,rank_table,table_entry}.cpp) seeds=(tests/data/rank-tables) ;;
  *)
    echo "usage: $0 config|csv|data_headers|frames|rank_table [SECONDS]" >&2
    exit 2
    ;;
esac

scripts/install-packages.sh clang-14 libclang-rt-14-dev
dir=build/fuzz/$target
mkdir -p "$dir/corpus"
clang++-14 -std=c++20 -O1 -g -fsanitize=fuzzer,address,undefined -fno-sanitize-recover=all \
  -Isrc -DBRAID_HAS_PROTOZERO=1 "${sources[@]}" "${libraries[@]}" -o "$dir/run"
"$dir/run" -max_total_time="${2:-300}" -dict=tests/fuzz/words.dict -artifact_prefix="$dir/" \
  "$dir/corpus" "${seeds[@]}"
