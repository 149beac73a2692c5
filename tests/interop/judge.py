"""transformers' own models, trained by torch.optim, as the judge of Braid's steps."""

import json

import h5py
import numpy as np
import pytest
import torch
import transformers

SEQ_LEN, BATCH, STEPS = 45, 5, 4
CONFIG = f"""
[model]
residual = plain
[data]
train = tokens.npy
valid = tokens.npy
seq_len = {SEQ_LEN}
shuffle = false
[train]
init = hf
global_batch = {BATCH}
micro_batch = 2
steps = {STEPS}
threads = 1
[optim]
schedule = constant
lr = 2e-3
warmup = 0
beta2 = 0.95
eps = 1e-6
weight_decay = 0
clip = 1
[memory]
poison = true
"""


def load(folder):
    return transformers.AutoModelForCausalLM.from_pretrained(
        folder, dtype=torch.float32, attn_implementation="eager", experts_implementation="eager"
    )


def save_random_model(folder, kind, sizes):
    """Its weights are large enough for every part of the model to matter."""
    torch.manual_seed(5)
    config = transformers.AutoConfig.for_model(kind, **sizes)
    model = transformers.AutoModelForCausalLM.from_config(config)
    with torch.no_grad():
        for name, weight in model.state_dict().items():
            deviation = max(weight.shape[-1], 1) ** -0.5 if weight.ndim > 1 else 0.2
            weight.normal_(float(name.endswith("norm.weight")), deviation)
    model.save_pretrained(folder)


def mean_loss(model, windows, eos=None):
    """With `eos`, each piece of a document runs by itself."""
    pieces = [windows]
    if eos is not None:
        cut = [row.tensor_split((row == eos).nonzero()[:, 0] + 1) for row in windows]
        pieces = [piece[None] for row in cut for piece in row if len(piece) > 1]
    logits = [model(piece[:, :-1], use_cache=False).logits.flatten(0, 1) for piece in pieces]
    targets = [piece[:, 1:].flatten() for piece in pieces]
    return torch.nn.functional.cross_entropy(torch.cat(logits), torch.cat(targets))


class Judge:
    """Trains the model in `folder`/hf, and writes the config with which Braid must do the same."""

    def __init__(self, folder, eos=None):
        self.folder, self.eos, self.model = folder, eos, load(folder / "hf")
        torch.manual_seed(6)
        chances = 1 / torch.arange(1.0, self.model.config.vocab_size + 1)
        tokens = torch.multinomial(chances, SEQ_LEN * BATCH * STEPS + 1, replacement=True)
        np.save(folder / "tokens.npy", tokens.numpy())
        (folder / "run.ini").write_text(CONFIG)
        self.windows = tokens.unfold(0, SEQ_LEN + 1, SEQ_LEN)
        self.before = self.loss_of(self.model)
        optimizer = torch.optim.AdamW(self.model.parameters(), 2e-3, (0.9, 0.95), 1e-6, 0)
        self.losses, self.norms = [], []
        for batch in self.windows.split(BATCH):
            optimizer.zero_grad()
            loss = mean_loss(self.model, batch, eos)
            loss.backward()
            self.losses.append(loss.item())
            self.norms.append(torch.nn.utils.clip_grad_norm_(self.model.parameters(), 1).item())
            optimizer.step()
        self.after = self.loss_of(self.model)

    @torch.no_grad()
    def loss_of(self, model):
        return mean_loss(model, self.windows, self.eos).item()

    def train(self, braid, run, ranks, *flags):
        braid("train", self.folder / "run.ini", f"--run.dir={run}", *flags, ranks=ranks)
        return [json.loads(line) for line in (run / "metrics.jsonl").read_text().splitlines()]

    def check(self, braid, run, ranks, *flags):
        lines = self.train(braid, run, ranks, *flags)
        assert lines[0]["initial_valid_loss"] == pytest.approx(self.before, abs=2e-4)
        assert [line["loss"] for line in lines] == pytest.approx(self.losses, abs=2e-4)
        assert [line["grad_norm"] for line in lines] == pytest.approx(self.norms, rel=2e-3)
        assert lines[-1]["valid_loss"] == pytest.approx(self.after, abs=2e-4)

    def check_weights(self, run):
        with h5py.File(max(run.glob("checkpoints/*.h5"))) as checkpoint:
            for name, weight in self.model.named_parameters():
                ours = checkpoint["params"][name.removeprefix("model.")][()]
                np.testing.assert_allclose(ours, weight.detach(), atol=2e-4, err_msg=name)
