"""With BRAID_LLAMA set to a model's folder, the first test uses that instead of a tiny one.

With BRAID_TRANSFORMERS_4 set to a folder of packages that has transformers 4, exported tokenizers
are also tried in that.
"""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import tokenizers
import torch
import transformers
from conftest import ROOT
from transformers import AutoModelForCausalLM, AutoTokenizer

SEQ_LEN, BATCH = 32, 2
SCALING = {"rope_type": "llama3", "factor": 8.0, "original_max_position_embeddings": 16}
SCALING |= {"low_freq_factor": 1.0, "high_freq_factor": 4.0, "rope_theta": 500.0}


def save_llama(folder, dtype=torch.bfloat16, shard="1GB", **options):
    torch.manual_seed(1)
    sizes = {"vocab_size": 301, "hidden_size": 48, "intermediate_size": 70, "num_hidden_layers": 2}
    sizes |= {"num_attention_heads": 6, "num_key_value_heads": 3, "initializer_range": 0.2}
    model = transformers.LlamaForCausalLM(transformers.LlamaConfig(**sizes | options))
    model.to(dtype).save_pretrained(folder, max_shard_size=shard)
    tokenizer = tokenizers.ByteLevelBPETokenizer()
    tokenizer.train([str(ROOT / "README.md")], vocab_size=300, special_tokens=["<end>"])
    fast = transformers.PreTrainedTokenizerFast(
        tokenizer_object=tokenizer._tokenizer, eos_token="<end>"
    )
    fast.save_pretrained(folder)
    return folder


def make_config(folder, llama):
    """Its steps all take the same batch, which is also its validation data."""
    script = [sys.executable, ROOT / "scripts/tokenize_text.py", ROOT / "docs/training.md"]
    subprocess.check_call([*script, "--tokenizer", llama, "--output", folder / "all.npy"])
    np.save(folder / "batch.npy", np.load(folder / "all.npy")[: BATCH * SEQ_LEN + 1])
    (folder / "run.ini").write_text(
        f"[data]\ntrain = batch.npy\nvalid = batch.npy\nseq_len = {SEQ_LEN}\n"
        f"[train]\ninit = {llama}\nglobal_batch = {BATCH}\nmicro_batch = 1\nsteps = 3\n"
        "[optim]\nwarmup = 0\nlr = 1e-4\n"
    )
    return folder / "run.ini"


@pytest.fixture(scope="module")
def tiny(tmp_path_factory):
    llama = save_llama(tmp_path_factory.mktemp("llama"), shard="40KB", rope_parameters=SCALING)
    assert len(list(llama.glob("*.safetensors"))) > 1
    return llama, make_config(tmp_path_factory.mktemp("config"), llama)


@pytest.fixture(scope="module")
def chosen(request, tmp_path_factory):
    if "BRAID_LLAMA" not in os.environ:
        return request.getfixturevalue("tiny")
    llama = Path(os.environ["BRAID_LLAMA"])
    return llama, make_config(tmp_path_factory.mktemp("config"), llama)


def load(folder):
    model, info = AutoModelForCausalLM.from_pretrained(
        folder, trust_remote_code=True, dtype=torch.float32, output_loading_info=True
    )
    assert not any(info.values()), info
    return model


def loss_in_transformers(folder, config):
    tokens = torch.tensor(np.load(config.parent / "batch.npy").astype(int))
    with torch.no_grad():
        logits = load(folder)(tokens[:-1].view(BATCH, -1)).logits
    return torch.nn.functional.cross_entropy(logits.flatten(0, 1), tokens[1:]).item()


def train(braid, config, run, *flags, ranks=0):
    braid("train", config, f"--run.dir={run}", *flags, ranks=ranks)
    return [json.loads(line) for line in (run / "metrics.jsonl").read_text().splitlines()]


@pytest.mark.parametrize("residual", ["plain", "mhc", "mhc-shifted", "mhc-lite", "hc", "dhc"])
def test_a_llama_comes_in_learns_and_goes_back(braid, chosen, tmp_path, residual):
    llama, config = chosen
    expected = loss_in_transformers(llama, config)
    for name, ranks, *layout in (
        ("a", 2, "--parallel.tensor=2", "--checkpoint.every=0"),
        ("b", 4, "--parallel.pipeline=2", "--parallel.zero=3"),
    ):
        flags = [f"--model.residual={residual}", *layout]
        lines = train(braid, config, tmp_path / name, *flags, ranks=ranks)
        print(residual, layout, "transformers", expected, [line["loss"] for line in lines])
        assert lines[0]["loss"] == pytest.approx(expected, abs=1e-3)
        assert lines[-1]["valid_loss"] < lines[-1]["loss"] < lines[0]["loss"]

    braid("export", tmp_path / "b", "--output", tmp_path / "hf")
    exported = loss_in_transformers(tmp_path / "hf", config)
    print("export", exported, "Braid", lines[-1]["valid_loss"])
    assert exported == pytest.approx(lines[-1]["valid_loss"], abs=1e-4)
    ids = AutoTokenizer.from_pretrained(tmp_path / "hf", trust_remote_code=True).encode("A step")
    assert ids == AutoTokenizer.from_pretrained(llama).encode("A step")
    theirs = load(tmp_path / "hf").generate(
        torch.tensor([ids]), max_new_tokens=8, do_sample=False, eos_token_id=None
    )
    ours = braid("generate", tmp_path / "b", f"--prompt-ids={ids}", "--tokens=8", "--temperature=0")
    assert [int(word) for word in ours.split()] == theirs[0].tolist()
    shutil.rmtree(tmp_path)


@pytest.mark.parametrize(
    ("residual", "activation", "ablations"),
    [
        ("mhc", "swiglu", ""),
        ("mhc-shifted", "swiglu", ""),
        ("mhc-lite", "geglu", ""),
        ("hc", "reglu", ""),
        ("dhc", "swiglu", ""),
        ("dhc", "swiglu", "pre=fixed post=static"),
        ("hc", "swiglu", "post=fixed res=static"),
        ("mhc-shifted", "swiglu", "pre=fixed res=fixed"),
    ],
)
def test_an_export_mixes_as_braid_does(braid, tiny, tmp_path, residual, activation, ablations):
    """Unlike a widened model's, these streams differ, and their mixing depends on the token."""
    flags = ["--train.init=", "--model.vocab=301", "--model.hidden=32", "--model.streams=3"]
    flags += ["--mhc.init_scale=3", "--mhc.init_bias=0.5", "--mhc.clamp=-1,0.7", "--optim.lr=0.02"]
    flags += [f"--model.residual={residual}", f"--model.activation={activation}"]
    flags += [f"--mhc.{ablation}" for ablation in ablations.split()]
    lines = train(braid, tiny[1], tmp_path / "run", *flags)
    for dtype, bound in (("f32", 1e-5), ("f16", 3e-3), ("bf16", 3e-2)):
        braid("export", tmp_path / "run", "--output", tmp_path / dtype, "--dtype", dtype)
        loss = loss_in_transformers(tmp_path / dtype, tiny[1])
        assert loss == pytest.approx(lines[-1]["valid_loss"], abs=bound)
    narrow = AutoModelForCausalLM.from_pretrained(tmp_path / "bf16", trust_remote_code=True)
    for name, exact in load(tmp_path / "f32").named_parameters():
        expected = exact if "hc" in name else exact.bfloat16()
        torch.testing.assert_close(narrow.get_parameter(name), expected, rtol=0, atol=0)
    assert narrow(torch.tensor([[1, 2]])).logits.isfinite().all()


@pytest.mark.parametrize(
    ("dtype", "act"), [(torch.float32, "gelu_pytorch_tanh"), (torch.float16, "relu")]
)
def test_other_types_activations_and_a_tied_head(braid, tiny, tmp_path, dtype, act):
    llama = save_llama(tmp_path / "llama", dtype, tie_word_embeddings=True, hidden_act=act)
    lines = train(braid, tiny[1], tmp_path / "run", f"--train.init={llama}", "--train.steps=1")
    assert lines[0]["loss"] == pytest.approx(loss_in_transformers(llama, tiny[1]), abs=1e-3)


def test_the_fields_of_transformers_4(braid, tiny, tmp_path):
    llama = shutil.copytree(tiny[0], tmp_path / "llama")
    fields = json.loads((llama / "config.json").read_text())
    scaling = fields.pop("rope_parameters")
    fields |= {"rope_theta": scaling.pop("rope_theta"), "rope_scaling": scaling, "head_dim": None}
    (llama / "config.json").write_text(json.dumps(fields))
    lines = train(braid, tiny[1], tmp_path / "run", f"--train.init={llama}", "--train.steps=1")
    assert lines[0]["loss"] == pytest.approx(loss_in_transformers(tiny[0], tiny[1]), abs=1e-3)


@pytest.mark.parametrize(
    "change",
    [
        {"rope_scaling": {"rope_type": "default"}},
        {"rope_scaling": SCALING | {"factor": 2.0}},
        {"rope_scaling": {}, "rope_theta": 50.0},
        {"original_max_position_embeddings": 64},
        {"rope_parameters": {"rope_theta": 50.0}, "rope_type": "llama3", "factor": 2.0},
        {"tie_word_embeddings": True},
    ],
)
def test_fields_that_compete(braid, tiny, tmp_path, change):
    llama = shutil.copytree(tiny[0], tmp_path / "llama")
    fields = json.loads((llama / "config.json").read_text())
    (llama / "config.json").write_text(json.dumps(fields | change))
    lines = train(braid, tiny[1], tmp_path / "run", f"--train.init={llama}", "--train.steps=1")
    assert lines[0]["loss"] == pytest.approx(loss_in_transformers(llama, tiny[1]), abs=1e-4)


@pytest.mark.parametrize(
    ("change", "named"),
    [
        ({"attention_bias": True}, "attention_bias"),
        ({"mlp_bias": True}, "mlp_bias"),
        ({"hidden_act": "tanh"}, "hidden_act"),
        ({"head_dim": 4}, "config.json gives [24, 48]"),
        ({"model_type": "gemma"}, "gemma"),
        ({"rope_parameters": {"rope_type": "longrope"}}, "longrope"),
        ({"num_hidden_layers": 1}, "no use for its model.layers.1."),
        ({"num_hidden_layers": 3}, "has no model.layers.2."),
        ({"intermediate_size": 71}, "config.json gives [71, 48]"),
        ({}, "is truncated"),
    ],
)
def test_what_braid_cannot_compute_is_named(braid, tiny, tmp_path, change, named):
    llama = shutil.copytree(tiny[0], tmp_path / "llama")
    fields = json.loads((llama / "config.json").read_text())
    (llama / "config.json").write_text(json.dumps(fields | change))
    if not change:
        os.truncate(min(llama.glob("*.safetensors")), 2000)
    flags = [f"--train.init={llama}", f"--run.dir={tmp_path / 'run'}"]
    assert named in braid("train", tiny[1], *flags, status=2)
    assert not (tmp_path / "run").exists()


def test_a_size_that_contradicts_the_folder_is_refused(braid, tiny):
    assert "model of train.init has 48" in braid("plan", tiny[1], "--model.hidden=96", status=2)


def save_tokenizers(folder, llama):
    """Folders in which different files decide the tokenizer's class."""
    whole = json.loads((llama / "tokenizer.json").read_text())
    whole["added_tokens"][0]["content"] = "<|endoftext|>"
    whole["model"]["vocab"]["<|endoftext|>"] = whole["model"]["vocab"].pop("<end>")
    named = {"tokenizer_class": "LlamaTokenizerFast", "add_bos_token": False}
    named |= dict.fromkeys(("bos_token", "eos_token", "unk_token"), "<|endoftext|>")
    for name, settings in (("gpt2", {}), ("gpt_neox", {}), ("deepseek_v3", named)):
        (folder / name).mkdir()
        (folder / name / "tokenizer.json").write_text(json.dumps(whole))
        (folder / name / "tokenizer_config.json").write_text(json.dumps(settings))
        (folder / name / "config.json").write_text(json.dumps({"model_type": name}))
    saved = AutoTokenizer.from_pretrained(llama, extra_special_tokens=["<tool>"])
    saved.chat_template = {"default": "{{ messages }}", "tools": "{{ tools }}"}
    saved.save_pretrained(folder / "saved")
    return [folder / name for name in ("gpt2", "gpt_neox", "deepseek_v3", "saved")]


DESCRIBE = """
import json, sys, transformers
for folder in sys.argv[1:]:
    t = transformers.AutoTokenizer.from_pretrained(folder, trust_remote_code=True)
    inputs = dict(t(" A  step, <tool> naïve.\\n" + t.eos_token))
    text, special = t.decode(inputs["input_ids"]), sorted(t.all_special_ids)
    print(json.dumps([t.eos_token_id, inputs, text, special, len(t), t.chat_template]))
"""


def describe_tokenizers(folders, packages=""):
    command = [sys.executable, "-c", DESCRIBE, *folders]
    printed = subprocess.check_output(command, env=os.environ | {"PYTHONPATH": packages})
    return [json.loads(line) for line in printed.splitlines()]


@pytest.mark.parametrize("residual", ["plain", "mhc"])
def test_an_exported_tokenizer_acts_as_its_source(braid, tiny, tmp_path, residual):
    train(braid, tiny[1], tmp_path / "run", f"--model.residual={residual}")
    sources = save_tokenizers(tmp_path, tiny[0])
    exports = [source.with_suffix(".export") for source in sources]
    for source, export in zip(sources, exports, strict=True):
        braid("export", tmp_path / "run", "--output", export, "--tokenizer", source)
        assert load(export).generation_config.eos_token_id == 0
    described = describe_tokenizers(sources + exports)
    assert described[len(sources) :] == described[: len(sources)]
    if "BRAID_TRANSFORMERS_4" in os.environ:
        # The last two get the generic class, so they act in 4 as their sources do in 5.
        in_4 = describe_tokenizers(sources[:2] + exports, os.environ["BRAID_TRANSFORMERS_4"])
        assert in_4[2:] == in_4[:2] + described[2:4]
