"""Small models of each type, with odd sizes, in which every optional part is in use.

As a script, it writes them to tests/data/golden/transformers, with what transformers makes of them.
"""

import json
import shutil
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import torch
from judge import CONFIG, Judge, load, save_random_model

GOLDEN = Path(__file__).resolve().parents[1] / "data/golden/transformers"
SIZES = {"vocab_size": 37, "num_hidden_layers": 3, "hidden_size": 18, "intermediate_size": 23}
SIZES |= {"num_attention_heads": 6, "num_key_value_heads": 2, "max_position_embeddings": 64}
YARN = {"rope_type": "yarn", "rope_theta": 40.0, "factor": 4.0, "beta_fast": 2.0, "beta_slow": 0.3}
YARN |= {"original_max_position_embeddings": 16}
LLAMA3 = {"rope_type": "llama3", "rope_theta": 500.0, "factor": 4.0, "low_freq_factor": 1.0}
LLAMA3 |= {"high_freq_factor": 4.0, "original_max_position_embeddings": 16}
WINDOW = {"use_sliding_window": True, "sliding_window": 7}
LATENT = {"num_attention_heads": 3, "num_key_value_heads": 3, "kv_lora_rank": 7, "v_head_dim": 5}
LATENT |= {"qk_nope_head_dim": 3, "qk_rope_head_dim": 6, "moe_intermediate_size": 5}

# A name is a model_type, and perhaps a variant after a hyphen.
MODELS: dict[str, dict[str, Any]] = {
    "llama": {"head_dim": 4, "rope_parameters": LLAMA3},
    "mistral": {"hidden_size": 19, "head_dim": 6, "num_key_value_heads": 3, "sliding_window": 11},
    "qwen2": WINDOW
    | {"hidden_size": 24, "max_window_layers": 1, "tie_word_embeddings": True}
    | {"rope_parameters": YARN | {"truncate": False}},
    "qwen3": {"head_dim": 8, "num_attention_heads": 3, "num_key_value_heads": 1}
    | {"rms_norm_eps": 1e-3, "rope_parameters": YARN | {"attention_factor": 1.3}},
    "qwen3_moe": WINDOW
    | {"head_dim": 4, "num_experts": 5, "num_experts_per_tok": 2, "moe_intermediate_size": 7}
    | {"mlp_only_layers": [0], "norm_topk_prob": True},
    "deepseek_v3": LATENT
    | {"q_lora_rank": 11, "n_routed_experts": 9, "num_experts_per_tok": 3, "n_shared_experts": 2}
    | {"n_group": 3, "topk_group": 2, "first_k_dense_replace": 1, "rms_norm_eps": 1e-3}
    | {"rope_parameters": YARN | {"mscale": 0.8, "mscale_all_dim": 1.2}},
    # Its routers' bias sends every token to one expert.
    "deepseek_v3-skewed": LATENT
    | {"q_lora_rank": None, "n_routed_experts": 3, "num_experts_per_tok": 1, "n_shared_experts": 0}
    | {"n_group": 1, "topk_group": 1, "first_k_dense_replace": 0, "norm_topk_prob": False}
    | {"rope_interleave": False},
}


def save_model(folder: Path, name: str) -> None:
    kind, _, variant = name.partition("-")
    save_random_model(folder, kind, SIZES | MODELS[name])
    model = load(folder)
    if variant == "skewed":
        for layer in model.model.layers:
            layer.mlp.gate.e_score_correction_bias[1] = 5
    shutil.rmtree(folder)
    model.to(torch.bfloat16).save_pretrained(folder)
    (folder / "generation_config.json").unlink()


def write_golden() -> None:
    shutil.rmtree(GOLDEN, ignore_errors=True)
    for name in MODELS:
        with tempfile.TemporaryDirectory() as scratch:
            save_model(Path(scratch, "hf"), name)
            judge = Judge(Path(scratch))
            shutil.copytree(Path(scratch, "hf"), GOLDEN / name)
            np.save(GOLDEN / "tokens.npy", np.load(Path(scratch, "tokens.npy")).astype("u2"))
        expected = {"initial_valid_loss": judge.before, "loss": judge.losses}
        expected |= {"grad_norm": judge.norms, "valid_loss": judge.after}
        (GOLDEN / name / "expected.json").write_text(json.dumps(expected, indent=2) + "\n")
    (GOLDEN / "run.ini").write_text(CONFIG.replace("init = hf\n", "").lstrip())


if __name__ == "__main__":
    write_golden()
