#!/usr/bin/env bash
# Tries the built Braid against Chromium, TensorBoard, transformers and PyTorch. It installs those,
# the last three with micromamba or conda into the user's cache. Its arguments go to pytest.
set -euo pipefail
cd "$(dirname "$0")/.."

scripts/install-packages.sh chromium chromium-driver
list=tests/interop/environment.yml
prefix=${XDG_CACHE_HOME:-$HOME/.cache}/braid-interop
if ! cmp --quiet $list "$prefix/environment.yml"; then
  if ! conda=$(command -v micromamba || command -v conda); then
    echo "These tests need micromamba or conda, for the packages of $list." >&2
    exit 1
  fi
  rm -rf "$prefix"
  "$conda" env create --yes --quiet --prefix "$prefix" --file $list >/dev/null
  cp $list "$prefix"
fi
# braid_mhc goes by way of its source distribution. Under ccache, its kernels are the main build's.
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
"$prefix/bin/python" -m build --sdist --no-isolation --outdir "$work" >/dev/null
install() {
  CCACHE_BASEDIR=$work TMPDIR=$work "$prefix/bin/python" -m pip install --quiet --no-build-isolation --no-deps \
    --no-cache-dir --root-user-action=ignore --target "$work/$1" -C "cmake.define.BRAID_CUDA=$2" "$work"/braid_mhc-*.tar.gz
}
install site AUTO
install site-without-cuda OFF

PYTHONPATH=$work/site HF_HUB_OFFLINE=1 "$prefix/bin/python" -B -m pytest -q -p no:cacheprovider tests/interop "$@"
