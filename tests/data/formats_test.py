"""Token files as NumPy and the formats' makers write them. Usage: formats_test.py BRAID"""

import bz2
import gzip
import lzma
import os
import struct
import sys
import tempfile
from pathlib import Path

import numpy as np

sys.path.append(str(Path(__file__).resolve().parents[1] / "apps"))
from runs import Run  # noqa: E402

BRAID = sys.argv[1]
FLAGS = ["--data.format=auto", "--train.init=", "--train.steps=2", "--checkpoint.every=0"]
SMALL = np.random.default_rng(1).integers(0, 37, 120)
LARGE = SMALL * 1900


def llmc(tokens, magic, version, dtype):
    header = np.zeros(256, np.int32)
    header[:3] = magic, version, len(tokens)
    return header.tobytes() + tokens.astype(dtype).tobytes()


def megatron(prefix, tokens, code, dtype):
    lengths = np.array([50, 0, len(tokens) - 50], np.int32)
    offsets = (np.cumsum(lengths) - lengths).astype(np.int64) * np.dtype(dtype).itemsize
    head = b"MMIDIDX\0\0" + struct.pack("<QBQQ", 1, code, 3, 4)
    documents = np.arange(4, dtype=np.int64)
    prefix.parent.mkdir(exist_ok=True)
    Path(f"{prefix}.idx").write_bytes(b"".join([head, *map(bytes, (lengths, offsets, documents))]))
    Path(f"{prefix}.bin").write_bytes(tokens.astype(dtype).tobytes())
    return prefix


def test(tmp):
    def write(name, content):
        (tmp / name).write_bytes(content)
        return tmp / name

    def npy(name, array, version=None):
        with (tmp / name).open("wb") as file:
            np.lib.format.write_array(file, array, version)
        return tmp / name

    def train(path, *flags, status=0):
        run = Run(BRAID, tmp / "run", *FLAGS, f"--data.train={path}", *flags)
        return run.train(status=status)

    def seen(path, *flags):
        run = train(path, *flags)
        return run.status()["data_fingerprint"], [line["loss"] for line in run.metrics()]

    small = seen(write("raw.u16", SMALL.astype("<u2").tobytes()))
    for order_and_kind in ("|u1", "|i1", "<i2", ">u2", "<u4", ">i4", "<i8", ">u8"):
        assert seen(npy("a.npy", SMALL.astype(order_and_kind))) == small, order_and_kind
    assert seen(npy("b.npy", SMALL.reshape(4, 30), (2, 0)), "--data.format=npy") == small
    assert seen(npy("no extension", SMALL, (3, 0))) == small
    write("shard_1.bin", llmc(SMALL[70:], 20240520, 1, "<u2"))
    write("shard_0.bin", llmc(SMALL[:70], 20240520, 1, "<u2"))
    assert seen(tmp / "shard_*.bin") == small
    prefix = megatron(tmp / "megatron/text.v1_document", SMALL, 8, "<u2")
    for path in (prefix, prefix.parent, f"{prefix}.bin", f"{prefix}.idx"):
        assert seen(path) == small, path

    wide = "--model.vocab=70000"
    large = seen(write("raw.u32", LARGE.astype("<u4").tobytes()), wide)
    assert seen(write("llama.bin", llmc(LARGE, 20240801, 7, "<u4")), wide) == large
    assert seen(megatron(tmp / "wide", LARGE, 4, "<i4"), wide, "--data.format=megatron") == large

    # Sparse, and with a token beyond 4 GiB that only the start of the last sample can meet.
    with write("huge.u16", b"").open("r+b") as huge:
        huge.truncate(64 << 30)
        train(tmp / "huge.u16")
        huge.seek(63 << 30)
        huge.write(b"\xff\xff")
    assert f"(byte {63 << 30})" in train(tmp / "huge.u16", status=2).log()

    text = b"Some text, which is long enough to train on. " * 9
    shard = llmc(SMALL, 20240520, 1, "<u2")
    os.truncate(f"{megatron(tmp / 'cut', SMALL, 8, '<u2')}.bin", 238)
    os.truncate(f"{megatron(tmp / 'cut_index', SMALL, 8, '<u2')}.idx", 60)
    os.remove(f"{megatron(tmp / 'lone', SMALL, 8, '<u2')}.bin")
    np.savez(tmp / "z.npz", SMALL)
    for path, cause, *flags in (
        (write("empty.txt", b""), "is empty"),
        (write("short.txt", b"\n\n\n"), "too few"),
        (write("gz.txt", gzip.compress(text)), "compressed with gzip"),
        (write("t.gz", gzip.compress(text)), "compressed with gzip", "--data.format=text"),
        (write("t.bz2", bz2.compress(text)), "compressed with bzip2"),
        (write("t.xz", lzma.compress(text)), "compressed with xz"),
        (tmp / "z.npz", "zip archive"),
        (write("utf16.txt", text.decode().encode("utf-16")), "UTF-16"),
        (write("noise", np.random.default_rng(2).bytes(200).replace(b"\0", b"a")), "binary data"),
        (write("cut.dat", shard[:-2]), "is truncated"),
        (write("head.bin", shard[:9]), "is truncated"),
        (write("twice.bin", shard * 2), "goes on for"),
        (write("v2.bin", llmc(SMALL, 20240520, 2, "<u2")), "version 2"),
        (tmp / "shard_0.bin", "set data.format to llmc", "--data.format=u16"),
        (tmp / "raw.u16", "does not begin as", "--data.format=llmc"),
        (write("cut.npy", npy("a.npy", SMALL).read_bytes()[:-8]), "is truncated"),
        (npy("float.npy", SMALL.astype(float)), "does not hold integers"),
        (npy("fortran.npy", np.asfortranarray(SMALL.reshape(4, 30))), "Fortran order"),
        (npy("negative.npy", -SMALL.astype("i1")), "token -", wide),
        (npy("none.npy", SMALL[:0]), "is empty"),
        (tmp / "cut.bin", "is truncated"),
        (tmp / "wide.bin", "set data.format to megatron", "--data.format=u16"),
        (tmp / "shard_1.bin", "too few", f"--data.train={tmp}/shard_*", "--data.seq_len=60"),
        (tmp / "cut_index.idx", "is truncated"),
        (tmp / "lone.idx", "has no .bin"),
    ):
        log = train(path, *flags, status=2).log()
        assert cause in log and path.name in log, log


with tempfile.TemporaryDirectory() as scratch:
    test(Path(scratch))
