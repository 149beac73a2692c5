"""Three processes sum NumPy arrays, and each keeps a part of another size.

python with_numpy.py "$(pkg-config --variable=libdir braid-hccl)/libhccl.so"
"""

import ctypes
import multiprocessing
import sys

import numpy as np

COUNTS = [1, 0, 3]
FP32, SUM, ROOT_INFO_BYTES = 4, 0, 4108


def check(result: int) -> None:
    if result != 0:
        raise RuntimeError(f"HCCL failed with code {result}, and has printed the cause")


def run_rank(library: str, root: bytes, rank: int) -> list[float]:
    hccl = ctypes.CDLL(library)
    comm = ctypes.c_void_p()
    check(hccl.HcclCommInitRootInfo(len(COUNTS), root, rank, ctypes.byref(comm)))

    whole = np.arange(sum(COUNTS), dtype=np.float32) * (rank + 1)
    part = np.empty(COUNTS[rank], dtype=np.float32)
    counts = np.array(COUNTS, dtype=np.uint64)
    places = np.cumsum(counts) - counts
    arrays = [whole.ctypes, counts.ctypes, places.ctypes, part.ctypes]
    check(hccl.HcclReduceScatterV(*arrays, ctypes.c_uint64(part.size), FP32, SUM, comm, None))
    check(hccl.aclrtSynchronizeStream(None))  # None is the default stream.
    check(hccl.HcclCommDestroy(comm))
    return [float(value) for value in part]


def main(library: str) -> None:
    root = ctypes.create_string_buffer(ROOT_INFO_BYTES)
    check(ctypes.CDLL(library).HcclGetRootInfo(root))
    with multiprocessing.get_context("spawn").Pool(len(COUNTS)) as pool:
        print(pool.starmap(run_rank, [(library, root.raw, rank) for rank in range(len(COUNTS))]))


if __name__ == "__main__":
    main(sys.argv[1])
