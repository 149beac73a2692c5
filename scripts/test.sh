#!/usr/bin/env bash
# Installs missing packages, builds, and runs the tests. It takes the arguments of build.sh.
set -euo pipefail
cd "$(dirname "$0")/.."

scripts/build.sh --tests "$@"
ctest --test-dir build --parallel "$(nproc)" --output-on-failure --no-tests=error
