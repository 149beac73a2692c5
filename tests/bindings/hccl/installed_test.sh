#!/usr/bin/env bash
# Installs the C libraries, moves them, and runs examples/hccl/ against them.
# Usage: installed_test.sh BUILD_DIR PYTHON MPIRUN...
set -euo pipefail

here=$(cd "$(dirname "$0")" && pwd)
examples=$here/../../../examples/hccl
dir=$(mktemp -d)
trap 'rm -rf "$dir"' EXIT
cd "$dir"
cmake --install "$1" --prefix "$dir/first" >/dev/null
mv first prefix
export PKG_CONFIG_PATH=$dir/prefix/lib/pkgconfig HCCL_IF_IP=127.0.0.1
read -ra flags <<<"$(pkg-config --cflags --libs braid-hccl)"
libdir=$(pkg-config --variable=libdir braid-hccl)
strict=(-Wall -Wextra -Wpedantic -Werror)

expect() { diff <(echo "$1") -; }

"${CC:-cc}" -std=c99 "${strict[@]}" "$examples/with_threads.c" -pthread "${flags[@]}" -o with_threads
./with_threads | sort | expect "$(printf 'rank %d has 10\n' 0 1 2 3)"

cmake -S "$examples" -B build -DCMAKE_PREFIX_PATH="$dir/prefix" -DCMAKE_C_FLAGS="${strict[*]}" >/dev/null
cmake --build build
"${@:3}" -np 4 build/with_mpi | expect "gathered: 1 2 2 3 3 3"

"$2" "$examples/with_numpy.py" "$libdir/libhccl.so" | expect "[[0.0], [], [6.0, 12.0, 18.0]]"

"$2" "$here/adapters_test.py" "$libdir"

# As Huawei's makefiles build.
home=$(pkg-config --variable=ascend_home braid-hccl)
"${CC:-cc}" "$examples/with_threads.c" -pthread -I"$home/include" -L"$home/lib64" -lhccl -lacl_rt -o with_threads
LD_LIBRARY_PATH=$home/lib64 ./with_threads | wc -l | expect 4
for header in "$home"/include/*/*.h; do
  "${CC:-cc}" -std=c99 "${strict[@]}" -I"$home/include" -fsyntax-only "$header"
done

# Each library exports exactly the functions of its headers.
exported() { nm -D --defined-only --format=just-symbols "$libdir/$1" | sort; }
declared() { grep -ohP '^(?!static|typedef)\w[\w *]* \K(Hccl|Hcom|acl)\w+(?=\()' "$home/include/$1"/*.h | sort; }
exported libhccl.so | expect "$(declared hccl)"
exported libascendcl.so | expect "$(declared acl)"
exported libbraid_hccl_core.so | { grep -vE '^_ZN?K?5braid' || echo none; } | expect none
ldd "$libdir/libhccl.so" | { grep -E 'libmpi|libgomp|not found' || echo none; } | expect none
