"""Each model type comes in, trains and goes back as transformers has it."""

import json
import shutil
from collections.abc import Callable
from pathlib import Path
from typing import Any

import pytest
import torch
import transformers
from judge import Judge, load
from models import GOLDEN, MODELS, save_model
from safetensors.torch import save_file

Braid = Callable[..., str]
LAYOUTS = {
    "llama": (2, "--parallel.zero=3"),
    "mistral": (2, "--parallel.context=2"),
    "qwen2": (3, "--parallel.tensor=3"),
    "qwen3": (2, "--parallel.tensor=2"),
    "qwen3_moe": (4, "--parallel.expert=2", "--parallel.pipeline=2"),
    "deepseek_v3": (4, "--parallel.expert=2", "--parallel.tensor=2"),
    "deepseek_v3-skewed": (4, "--parallel.expert=4", "--moe.capacity=1"),
}


@pytest.fixture(scope="module")
def judges(tmp_path_factory: pytest.TempPathFactory) -> dict[str, Judge]:
    torch.set_num_threads(1)
    folders = {name: tmp_path_factory.mktemp(name) for name in MODELS}
    for name, folder in folders.items():
        save_model(folder / "hf", name)
    return {name: Judge(folder) for name, folder in folders.items()}


def export(braid: Braid, run: Path, kind: str, *flags: str) -> Any:
    """Only Braid's own type may need its own code."""
    braid("export", run, "--output", run / "hf", *flags)
    model, info = transformers.AutoModelForCausalLM.from_pretrained(
        run / "hf",
        trust_remote_code=kind == "braid",
        output_loading_info=True,
        experts_implementation="eager",  # The default needs aligned sizes.
    )
    assert model.config.model_type == kind and not any(info.values()), info
    return model


def check_generation(braid: Braid, folder: Path, model: Any) -> None:
    """The sample is longer than any window."""
    ids = [3, 1, 4, 1, 5]
    theirs = model.generate(
        torch.tensor([ids]), max_new_tokens=24, do_sample=False, eos_token_id=None
    )
    ours = braid("generate", folder, f"--prompt-ids={ids}", "--tokens=24", "--temperature=0")
    assert [int(word) for word in ours.split()] == theirs[0].tolist()


def loss_in_braid(braid: Braid, folder: Path, judge: Judge) -> float:
    printed = braid("eval", folder, judge.folder / "tokens.npy", "--data.seq_len=45", "--json")
    return float(json.loads(printed.splitlines()[0])["loss"])


@pytest.mark.parametrize("name", MODELS)
def test_a_plain_model(braid: Braid, judges: dict[str, Judge], tmp_path: Path, name: str) -> None:
    judge = judges[name]
    judge.check(braid, tmp_path / "run", *LAYOUTS[name])
    model = export(braid, tmp_path / "run", name.partition("-")[0], "--shard-size=20kB")
    assert judge.loss_of(model) == pytest.approx(judge.after, abs=2e-5)
    check_generation(braid, judge.folder / "hf", load(judge.folder / "hf"))


@pytest.mark.parametrize(
    ("name", "residual"),
    list(zip(MODELS, ("mhc", "hc", "mhc-lite", "mhc", "mhc-shifted", "mhc", "hc"), strict=True)),
)
def test_a_widened_model(
    braid: Braid, judges: dict[str, Judge], tmp_path: Path, name: str, residual: str
) -> None:
    judge = judges[name]
    lines = judge.train(braid, tmp_path / "run", 0, f"--model.residual={residual}")
    assert lines[0]["initial_valid_loss"] == pytest.approx(judge.before, abs=2e-5)
    model = export(braid, tmp_path / "run", "braid")
    assert judge.loss_of(model) == pytest.approx(lines[-1]["valid_loss"], abs=2e-5)
    check_generation(braid, tmp_path / "run/hf", model)


@pytest.mark.parametrize(
    ("kind", "flags"),
    [
        ("braid", "model.qk_norm=true model.qkv_bias=true"),
        ("braid", "moe.experts=6 moe.scoring=sigmoid moe.groups=6 moe.top_groups=3 moe.shared=1"),
        ("braid", "moe.experts=5 model.qk_norm=true moe.bias_rate=0.01"),
        ("braid", "model.attention=mla model.sliding_window=5 model.full_layers=1"),
        ("deepseek_v3", "model.attention=mla model.rope_factor=2 mla.mscale_all_dim=3"),
        ("mistral", "model.heads=3 model.head_dim=4"),
    ],
)
def test_a_model_of_braids_own(
    braid: Braid, judges: dict[str, Judge], tmp_path: Path, kind: str, flags: str
) -> None:
    judge = judges["llama"]
    flags = f"train.init= model.vocab=37 model.hidden=16 model.layers=2 model.init_std=0.3 {flags}"
    flags += " mla.kv_lora_rank=5 mla.qk_nope_head_dim=3 mla.qk_rope_head_dim=4 mla.v_head_dim=6"
    lines = judge.train(braid, tmp_path / "run", 0, *(f"--{flag}" for flag in flags.split()))
    model = export(braid, tmp_path / "run", kind)
    for loss in judge.loss_of(model), loss_in_braid(braid, tmp_path / "run/hf", judge):
        assert loss == pytest.approx(lines[-1]["valid_loss"], abs=2e-5)
    check_generation(braid, tmp_path / "run", model)


@pytest.mark.parametrize("name", ["qwen3_moe", "deepseek_v3"])
def test_fused_experts(braid: Braid, judges: dict[str, Judge], tmp_path: Path, name: str) -> None:
    judge = judges[name]
    folder = shutil.copytree(judge.folder / "hf", tmp_path / "hf")
    weights = load(judge.folder / "hf").state_dict()
    assert weights["model.layers.1.mlp.experts.gate_up_proj"].ndim == 3
    save_file(weights, folder / "model.safetensors", {"format": "pt"})
    assert judge.loss_of(load(folder)) == pytest.approx(judge.before, abs=1e-6)
    assert loss_in_braid(braid, folder, judge) == pytest.approx(judge.before, abs=2e-5)


@pytest.mark.parametrize("name", MODELS)
def test_the_golden_runs_are_those_of_transformers(tmp_path: Path, name: str) -> None:
    shutil.copytree(GOLDEN / name, tmp_path / "hf")
    judge, expected = Judge(tmp_path), json.loads((GOLDEN / name / "expected.json").read_text())
    assert judge.losses == pytest.approx(expected["loss"], abs=1e-5)
    assert judge.norms == pytest.approx(expected["grad_norm"], rel=1e-4)
