"""Calls the functions of braid/mhc.h and braid/mhc_cuda.h on contiguous tensors."""

import ctypes
from collections.abc import Mapping, Sequence
from importlib.resources import files
from typing import Any

import torch  # Before the library, so that both use the same OpenMP threads.
from torch import Tensor

# The pointers in braid_mhc_inputs or braid_mhc_gradients, and in braid_mhc_outputs.
INPUT_FIELDS = ("x", "out", "pre", "post", "res", "phi", "alpha", "bias", "gain")
OUTPUT_FIELDS = ("y", "block_in", "pre", "post", "res", "saved")
DTYPES = {torch.float32: 0, torch.bfloat16: 1}
BAD_ARGUMENT = 1


class Config(ctypes.Structure):
    _fields_ = [
        *((name, ctypes.c_int64) for name in ("tokens", "streams", "channels")),
        *((name, ctypes.c_int32) for name in ("dtype", "threads", "iters", "constrained")),
        *((name, ctypes.c_float) for name in ("hc_eps", "norm_eps", "clamp_min", "clamp_max")),
    ]


_library = ctypes.CDLL(str(files("braid_mhc") / "libbraid_mhc.so"))
_library.braid_last_error.restype = ctypes.c_char_p
HAS_CUDA = bool(_library.braid_has_cuda())


def _check(status: int) -> None:
    if status != 0:
        error = ValueError if status == BAD_ARGUMENT else RuntimeError
        raise error(_library.braid_last_error().decode())


def pointers(fields: Sequence[str], tensors: Mapping[str, Tensor]) -> Any:
    """A C struct with a pointer for each field. The tensors must outlive it."""
    addresses = (tensors[field].data_ptr() if field in tensors else None for field in fields)
    return (ctypes.c_void_p * len(fields))(*addresses)


def _launch(family: str, kernel: str, x: Tensor, config: Any, structs: Any, *stream: Any) -> None:
    size = ctypes.c_size_t()
    _check(getattr(_library, f"{family}_workspace_size")(config, ctypes.byref(size)))
    # On a GPU, PyTorch gives this memory out again only to later work on the same stream.
    workspace = x.new_empty(size.value, dtype=torch.uint8)
    start = ctypes.c_void_p(workspace.data_ptr())
    _check(getattr(_library, f"{family}_{kernel}")(config, *structs, start, size, *stream))


def call(name: str, x: Tensor, options: Sequence[Any], *structs: Any) -> None:
    """Calls the kernel mhc_NAME of x's device. `options` may be empty only if it reads none."""
    tokens, threads = x.shape[:-2].numel(), torch.get_num_threads()
    config = Config(tokens, *x.shape[-2:], DTYPES[x.dtype], threads, *(options or [1]))
    arguments = name.removeprefix("mhc_"), x, ctypes.byref(config), structs
    if not x.is_cuda:
        return _launch("braid_mhc", *arguments)
    with torch.cuda.device(x.device):
        stream = ctypes.c_void_p(torch.cuda.current_stream().cuda_stream)
        return _launch("braid_mhc_cuda", *arguments, stream)
