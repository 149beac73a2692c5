"""Folders of each model type come in and go out. tests/interop tries the same in transformers."""

import json
import math
import shutil
import subprocess
import sys
from pathlib import Path

sys.path.append(str(Path(__file__).resolve().parents[1]))
import runs  # noqa: E402

BRAID = str(Path(sys.argv[1]).resolve())
GOLDEN = runs.ROOT / "tests/data/golden/transformers"
Tensors = dict[str, tuple[str, list[int], bytes]]


def braid(*arguments: object, status: int = 0) -> subprocess.CompletedProcess[str]:
    done = subprocess.run([BRAID, *map(str, arguments)], capture_output=True, text=True, timeout=60)
    assert done.returncode == status, done.stderr
    return done


def evaluate(folder: object, status: int = 0) -> subprocess.CompletedProcess[str]:
    flags = ["--data.seq_len=45", "--train.threads=1", "--json"]
    return braid("eval", folder, GOLDEN / "tokens.npy", *flags, status=status)


def expect_loss(done: subprocess.CompletedProcess[str], loss: float) -> None:
    assert math.isclose(json.loads(done.stdout)["loss"], loss, abs_tol=2e-5), (done.stdout, loss)


def expected(name: str, what: str) -> float:
    return float(json.loads((GOLDEN / name / "expected.json").read_text())[what])


def train(name: str, *flags: str, ranks: int = 0) -> runs.Run:
    run = runs.Run(BRAID, name, f"--train.init={GOLDEN / name}", *flags, config=GOLDEN / "run.ini")
    return run.train(ranks)


def read(*files: Path) -> Tensors:
    tensors = {}
    for file in files:
        stored = file.read_bytes()
        end = 8 + int.from_bytes(stored[:8], "little")
        for name, entry in json.loads(stored[8:end]).items():
            if name != "__metadata__":
                first, last = (end + offset for offset in entry["data_offsets"])
                tensors[name] = entry["dtype"], entry["shape"], stored[first:last]
    return tensors


def write(folder: str, like: str, tensors: Tensors) -> None:
    header, end = {}, 0
    for name, (dtype, shape, data) in tensors.items():
        header[name] = {
            "dtype": dtype,
            "shape": shape,
            "data_offsets": [end, end := end + len(data)],
        }
    text = json.dumps(header).encode()
    parts = [len(text).to_bytes(8, "little"), text, *(data for _, _, data in tensors.values())]
    shutil.copytree(GOLDEN / like, folder)
    Path(folder, "model.safetensors").write_bytes(b"".join(parts))


def test_an_export_has_its_sources_type_and_names(_: Path) -> None:
    for source in sorted(path for path in GOLDEN.iterdir() if path.is_dir()):
        train(source.name)
        output = Path(source.name, "hf")
        braid("export", source.name, "--output", output)
        config = json.loads((output / "config.json").read_text())
        assert config["model_type"] == source.name.partition("-")[0]
        ours, theirs = (read(folder / "model.safetensors") for folder in (output, source))
        assert {k: v[1] for k, v in ours.items()} == {k: v[1] for k, v in theirs.items()}
        expect_loss(evaluate(output), expected(source.name, "valid_loss"))


def test_a_mixture_is_widened_on_ranks_and_exported_in_shards(_: Path) -> None:
    flags = ["--model.residual=mhc", "--parallel.expert=2", "--parallel.tensor=2"]
    lines = train("deepseek_v3", *flags, "--parallel.zero=3", ranks=4).metrics()
    before = expected("deepseek_v3", "initial_valid_loss")
    assert math.isclose(lines[0]["initial_valid_loss"], before, abs_tol=2e-5)
    braid("export", "deepseek_v3", "--output", "hf", "--shard-size=2kB")
    index = json.loads(Path("hf/model.safetensors.index.json").read_text())
    shards = {file.name: read(file) for file in Path("hf").glob("*.safetensors")}
    assert index["weight_map"] == {name: file for file in shards for name in shards[file]}
    sizes = [[len(data) for _, _, data in shard.values()] for shard in shards.values()]
    assert all(sum(shard) <= 2000 or len(shard) == 1 for shard in sizes)
    assert index["metadata"]["total_size"] == sum(map(sum, sizes))
    expect_loss(evaluate("hf"), lines[-1]["valid_loss"])


def test_a_bias_that_has_moved_is_kept(_: Path) -> None:
    lines = train("qwen3_moe", "--moe.bias_rate=0.02").metrics()
    assert "trust_remote_code" in braid("export", "qwen3_moe", "--output", "hf").stdout
    expect_loss(evaluate("hf"), lines[-1]["valid_loss"])
    braid("export", "qwen3_moe", "--output", "narrow", "--dtype=bf16")
    for name, (dtype, _shape, _data) in read(Path("narrow/model.safetensors")).items():
        assert dtype == ("F32" if name.endswith("correction_bias") else "BF16"), name


def test_experts_may_be_fused(_: Path) -> None:
    tensors = read(GOLDEN / "qwen3_moe/model.safetensors")
    prefix = "model.layers.2.mlp.experts"
    for fused, parts, shape in (
        ("gate_up_proj", ("gate", "up"), [5, 14, 18]),
        ("down_proj", ("down",), [5, 18, 7]),
    ):
        names = [f"{prefix}.{expert}.{part}_proj.weight" for expert in range(5) for part in parts]
        tensors[f"{prefix}.{fused}"] = "BF16", shape, b"".join(tensors.pop(n)[2] for n in names)
    write("fused", "qwen3_moe", tensors)
    expect_loss(evaluate("fused"), expected("qwen3_moe", "initial_valid_loss"))
    write("flat", "qwen3_moe", tensors | {f"{prefix}.down_proj": ("BF16", [1], b"00")})
    assert "down_proj has shape [1]" in evaluate("flat", status=2).stderr


def test_layers_for_multi_token_prediction_are_left_out(_: Path) -> None:
    tensors = read(GOLDEN / "deepseek_v3/model.safetensors")
    # With these, the folder has as many tensors as DeepSeek-V3.
    extra = {f"model.layers.3.{i}.weight": ("BF16", [1], b"00") for i in range(46_000)}
    write("hf", "deepseek_v3", tensors | extra)
    done = evaluate("hf")
    assert "multi-token prediction" in done.stderr
    expect_loss(done, expected("deepseek_v3", "initial_valid_loss"))
    write("more", "deepseek_v3", tensors | {"model.layers.4.enorm.weight": ("BF16", [1], b"00")})
    assert "no use for its model.layers.4." in evaluate("more", status=2).stderr


runs.run_tests(globals())
