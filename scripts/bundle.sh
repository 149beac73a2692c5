#!/usr/bin/env bash
# Packs the build of `scripts/build.sh --tests`, with Debian's libraries and Open MPI, for one machine
# that has only bash, glibc 2.36 or later, and NVIDIA's driver, cuBLAS and NCCL.
#
#   scripts/bundle.sh braid.tar.xz
#   there:  mkdir braid && tar -C braid -xf braid.tar.xz && braid/scripts/check-gpu.sh
#
# libexec/ holds the programs, and bin/ wrappers that tell Open MPI where it now lies. Libraries are
# found by DT_RPATH, which goes before LD_LIBRARY_PATH, so that machine's own MPI cannot get in.
set -euo pipefail
if (($# != 1)); then
  echo "usage: $0 ARCHIVE.tar.xz" >&2
  exit 2
fi
archive=$(realpath -m "$1")
cd "$(dirname "$0")/.."
if [[ ! -x build/bin/braid_tests || ! -f build/lib/braid/libbraid_cuda.so ]]; then
  echo "Run scripts/build.sh --tests first, with nvcc on the PATH." >&2
  exit 2
fi
scripts/install-packages.sh patchelf xz-utils

root=$(mktemp -d)
trap 'rm -rf "$root"' EXIT
system=/usr/lib/$(c++ -print-multiarch)
mkdir -p "$root"/{bin,libexec,etc,lib/{braid,openmpi,pmix},share/{braid,openmpi,pmix}}

# The quick start learns the sources.
cp -r --parents apps configs src scripts/{check-gpu.sh,compare.py,compare_gpu.py,reference} \
  tests/data/{golden,tiny-gpu.ini} tests/interop/{conftest,test_braid_mhc}.py "$root"
ln -s ../../src "$root/share/braid/src"
cp build/bin/{braid,braid_tests} /usr/bin/orted "$root/libexec"
cp -L /usr/bin/orterun "$root/libexec/mpirun"
cp build/lib/braid/*.so "$root/lib/braid"
cp build/lib/libbraid.so.0 "$root/lib"

python3 -m pip install --quiet --no-deps --no-compile --target "$root/python" liger-kernel==0.8.7 ||
  echo "Liger is left out, so its kernels will not be timed." >&2

# One machine needs shared memory and files, and no fabric, scheduler or OpenSHMEM.
unwanted='ucx|ofi|openib|psm|slurm|flux|jsm|gridengine|netlink|monitoring|romio|rsh|treematch|op_avx'
unwanted+='|btl_sm|pml_cm|_(atomic|memheap|scoll|sshmem|spml|osc|mtl)_'
for component in "$system"/openmpi/lib/openmpi3/mca_*.so; do
  [[ ${component##*/} =~ $unwanted ]] || cp "$component" "$root/lib/openmpi"
done
cp "$system"/pmix2/lib/pmix/pmix_mca_{pcompress_zlib,prm_default}.so "$root/lib/pmix"
cp /usr/share/openmpi/help-*.txt "$root/share/openmpi"
cp "$system"/pmix2/share/pmix/help-*.txt "$root/share/pmix"

theirs='^(ld-linux|lib(c|m|mvec|dl|rt|pthread|util|resolv|cuda|cublasLt|nccl)\.so)'
ldd "$root"/libexec/* "$root"/lib/*/*.so | awk '$2 == "=>" {print $1, $3}' | sort -u |
  while read -r name path; do
    [[ $name =~ $theirs ]] || cp -L "$path" "$root/lib/$name"
  done

strip --strip-unneeded "$root"/libexec/* "$root"/lib/braid/*
for file in "$root"/libexec/* "$root"/lib/*.so* "$root"/lib/*/*.so; do
  patchelf --force-rpath --set-rpath "\$ORIGIN/$(realpath --relative-to="${file%/*}" "$root/lib")" "$file"
done

cat >"$root/bin/braid" <<'END'
#!/usr/bin/env bash
root=$(cd "${0%/*}/.." && pwd -P)
if [[ ${OPAL_PREFIX:-} != "$root" ]]; then
  export OPAL_PREFIX=$root OPAL_BINDIR=$root/libexec OPAL_LIBDIR=$root/lib OPAL_SYSCONFDIR=$root/etc
  export OPAL_PKGLIBDIR=$root/lib/openmpi OPAL_PKGDATADIR=$root/share/openmpi
  export PMIX_PREFIX=$root PMIX_PKGLIBDIR=$root/lib/pmix PMIX_PKGDATADIR=$root/share/pmix
  export OMPI_MCA_plm=isolated OMPI_MCA_btl=self,vader OMPI_MCA_oob_tcp_if_include=lo
  export OMPI_MCA_btl_vader_single_copy_mechanism=none HWLOC_PLUGINS_PATH=$root/etc
  # cuBLAS and NCCL may come from a toolkit, or only with PyTorch.
  wheels=$(python3 -c 'import nvidia; print(nvidia.__path__[0])' 2>/dev/null)
  for folder in /usr/local/cuda/lib64 "${wheels:-$root/etc}"/*/lib; do
    [[ ! -d $folder ]] || export LD_LIBRARY_PATH=${LD_LIBRARY_PATH:+$LD_LIBRARY_PATH:}$folder
  done
fi
exec "$root/libexec/${0##*/}" "$@"
END
chmod 755 "$root" "$root/bin/braid"
for program in braid_tests mpirun; do cp "$root/bin/braid" "$root/bin/$program"; done

tar -C "$root" -caf "$archive" .
du -h "$archive"
