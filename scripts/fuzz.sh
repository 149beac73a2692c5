#!/usr/bin/env bash
# Runs one target of tests/fuzz/ under libFuzzer, AddressSanitizer and UBSan.
#
#   scripts/fuzz.sh frames|rank_table [SECONDS]
set -euo pipefail
cd "$(dirname "$0")/.."

target=${1:?usage: $0 frames|rank_table [SECONDS]}
sources=(src/braid/base/{file,text}.cpp src/braid/comm/member.cpp "tests/fuzz/$target.cpp")
seeds=()
case $target in
  frames) sources+=(src/braid/comm/tcp/{frames,ledger,secret}.cpp) ;;
  rank_table) sources+=(src/braid/comm/rank_table.cpp) seeds=(tests/data/rank-tables) ;;
esac

scripts/install-packages.sh clang-14 libclang-rt-14-dev
dir=build/fuzz/$target
mkdir -p "$dir/corpus"
clang++-14 -std=c++20 -O1 -g -fsanitize=fuzzer,address,undefined -fno-sanitize-recover=all \
  -Isrc "${sources[@]}" -lfmt -lcrypto -o "$dir/run"
"$dir/run" -max_total_time="${2:-300}" -artifact_prefix="$dir/" "$dir/corpus" "${seeds[@]}"
