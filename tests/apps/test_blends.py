"""Blends, epochs, documents and loss masks, through the real program."""

import json
import struct
import subprocess
import sys
from pathlib import Path

import numpy as np
from runs import Run, run_tests

BRAID = sys.argv[1]
SEQ_LEN, BATCH = 8, 5
MODEL = f"""
[model]
layers = 1
hidden = 16
heads = 2
ffn = 20
[data]
seq_len = {SEQ_LEN}
[train]
global_batch = {BATCH}
micro_batch = 1
[optim]
warmup = 0
lr = 0.01
"""
BLEND = """
[source web]
train = web
valid = web-valid
weight = 5
[source code]
train = code
valid = code-valid
weight = 2
[source other]
valid = other
weight = 0
"""


def write_folder(name, documents, masks=None, words=50, spelling="w"):
    """What `braid tokenize` would write."""
    folder = Path(name)
    folder.mkdir()
    lengths = np.array([len(document) for document in documents], "i4")
    np.concatenate(documents).astype("u2").tofile(folder / "shard-00000.bin")
    offsets = 2 * (np.cumsum(lengths, dtype="i8") - lengths)
    header = b"MMIDIDX\0\0" + struct.pack("<QBQQ", 1, 8, len(lengths), len(lengths) + 1)
    tables = lengths.tobytes() + offsets.tobytes() + np.arange(len(lengths) + 1).tobytes()
    (folder / "shard-00000.idx").write_bytes(header + tables)
    if masks is not None:
        np.concatenate(masks).astype("u1").tofile(folder / "shard-00000.mask")
    tokens = int(lengths.sum())
    shard = {"name": "shard-00000", "tokens": tokens, "bytes": 4 * tokens, "mask": bool(masks)}
    manifest = {"format": 1, "complete": True, "shards": [shard]}
    (folder / "braid-data.json").write_text(json.dumps(manifest))
    vocab = {f"{spelling}{i}": i for i in range(words)}
    tokenizer = {"model": {"type": "WordLevel", "vocab": vocab}, "added_tokens": []}
    (folder / "tokenizer.json").write_text(json.dumps(tokenizer))


def documents(seed, count):
    draws = np.random.default_rng(seed)
    return [draws.zipf(1.5, draws.integers(1, 14)) % 50 for _ in range(count)]


def new_run(name, *flags, text=BLEND):
    Path("run.ini").write_text(MODEL + text)
    return Run(BRAID, name, *flags, config="run.ini")


def write_blend():
    for seed, name in enumerate(("web", "code", "web-valid", "code-valid", "other")):
        write_folder(name, documents(seed, 60 if name == "web" else 12))


def braid(*arguments, status=0):
    done = subprocess.run([BRAID, *map(str, arguments)], capture_output=True, text=True)
    assert done.returncode == status, done.stdout + done.stderr
    return done.stderr if status else done.stdout


def test_a_blend_keeps_its_shares_and_its_bits(_):
    write_blend()
    flags = ["--train.steps=9", "--train.eval_every=4", "--train.reproducible=true"]
    flags += ["--data.document_mask=true", "--data.packing=whole"]
    whole = new_run("whole", *flags).train()
    pieces = new_run("pieces", *flags).train(3, "--train.stop_after=4").train(2)
    assert pieces.bits() == whole.bits()
    for ours, line in zip(pieces.metrics(), whole.metrics(), strict=True):
        for name in ("source_tokens", "valid_losses", "counted_tokens"):
            assert ours.get(name) == line.get(name)
        assert abs(line["source_tokens"]["web"] - line["tokens"] * 5 / 7) < 2 * SEQ_LEN
        assert sum(line["source_tokens"].values()) == line["tokens"]
        assert 0 < line["counted_tokens"] <= BATCH * SEQ_LEN
    losses = line["valid_losses"]
    assert abs(line["valid_loss"] - (5 * losses["web"] + 2 * losses["code"]) / 7) < 1e-12
    # It gives 13 of the 45 sequences, and its documents pack into 12.
    assert "source code: 28.9% of the sequences, 1.08 epochs" in whole.log(), whole.log()
    assert "vocab = 50" in (whole.dir / "config.ini").read_text()

    again = json.loads(braid("eval", whole.dir, "--json"))
    assert abs(again["loss"] - line["valid_loss"]) < 1e-5
    assert [source["name"] for source in again["sources"]] == ["code", "other", "web"]
    both = json.loads(braid("eval", whole.dir, "other", "web-valid", "--json"))["files"]
    assert abs(both[1]["loss"] - losses["web"]) < 1e-5
    assert abs(both[1]["bits_per_byte"] - losses["web"] / np.log(2) / 4) < 1e-5

    for flag, named in (("web.weight=1", "weight was 5"), ("new.train=web", "other sources")):
        assert named in whole.train(0, f"--source.{flag}", status=2).log(), whole.log()


def test_epochs_give_the_length_and_data_seed_the_order(_):
    write_folder("web", [np.arange(101 * SEQ_LEN + 1) % 47])

    def losses(name, *flags):
        run = new_run(name, "--data.train=web", *flags, text="").train()
        return [line["loss"] for line in run.metrics()]

    first = losses("a", "--train.epochs=0.5", "--train.seed=3")
    assert len(first) == 11
    assert losses("b", "--train.steps=11", "--train.seed=3", "--data.seed=3") == first
    assert losses("c", "--train.steps=11", "--train.seed=3", "--data.seed=4") != first
    braid("train", "a/config.ini", "--train.epochs=1")
    assert Run(BRAID, "a").status()["step"] == 21


def test_steps_and_ranks_without_a_counted_token(_):
    texts = documents(1, 60)
    masks = [np.full(len(text), i % 20 == 0) for i, text in enumerate(texts)]
    write_folder("chats", texts, masks)
    flags = ["--data.train=chats", "--data.valid=chats", "--data.shuffle=false", "--train.steps=9"]
    alone = new_run("alone", *flags, text="").train().metrics()
    mask = np.concatenate(masks)[1 : 9 * BATCH * SEQ_LEN + 1].reshape(9, -1)
    assert [line["counted_tokens"] for line in alone] == mask.sum(1).tolist()
    empty = [line for line in alone if line["counted_tokens"] == 0]
    assert empty and all(line["loss"] == line["grad_norm"] == 0 for line in empty)
    split = new_run("split", *flags, text="").train(4, "--parallel.tensor=2").metrics()
    for name in ("loss", "grad_norm", "valid_loss"):
        ours, theirs = ([line.get(name, 0) for line in lines] for lines in (split, alone))
        np.testing.assert_allclose(ours, theirs, rtol=1e-4)

    write_folder("silent", texts, [0 * mask for mask in masks])
    run = new_run("no", "--data.train=chats", "--data.valid=silent", text="").train(status=2)
    assert "silent: no target counts" in run.log(), run.log()
    Path("chats/shard-00000.mask").unlink()
    assert ".mask is missing" in new_run("no", *flags, text="").train(status=2).log()


def test_the_tokenizer_travels_and_another_is_refused(_):
    write_blend()
    write_folder("foreign", documents(7, 30), spelling="x")
    first = new_run("first", "--train.steps=2").train()
    assert (
        Path("first/tokenizer/tokenizer.json").read_text() == Path("web/tokenizer.json").read_text()
    )
    second = new_run("second", "--train.steps=1", "--train.init=first").train()
    assert second.metrics()[0]["initial_valid_losses"] == first.metrics()[-1]["valid_losses"]
    assert "before the first step" in second.log()

    np.save("raw.npy", np.arange(99) % 50)
    Path("text.txt").write_text("0" * 99)
    for flags, named in (
        (["--source.code.valid=foreign"], "source.code.valid"),
        (["--data.train=foreign", "--train.init=first"], "the tokenizer of train.init"),
        (["--data.tokenizer=foreign"], "the tokenizer of data.tokenizer"),
        (["--data.tokenizer=nowhere"], "data.tokenizer"),
        (["--model.vocab=40"], "has 50 tokens, but model.vocab is 40"),
        (["--data.train=text.txt", "--data.tokenizer=web"], "braid tokenize"),
        (["--data.train=raw.npy", "--data.document_mask=true"], "set data.eos"),
    ):
        run = new_run("refused", *flags).train(status=2)
        assert named in run.log(), run.log()
        assert not run.dir.exists()
    assert "is not the tokenizer of the model" in braid("eval", "first", "foreign", status=2)
    Path("web").rename("gone")
    braid("export", "second", "--output=export")
    assert Path("export/tokenizer.json").exists()
    ours, theirs = (
        json.loads(braid("eval", model, "other", "--json", "--data.document_mask=false"))
        for model in ("second", "export")
    )
    assert abs(ours["loss"] - theirs["loss"]) < 1e-6


def test_whole_packing_holds_out_whole_documents(_):
    write_folder("web", [np.arange(7) + i for i in range(10)])
    flags = ["--data.train=web", "--data.packing=whole", "--train.steps=1"]
    for fraction, held_out in ((0.04, 1), (0.1, 1), (0.15, 2)):
        run = new_run(f"run{fraction}", *flags, f"--data.valid_fraction={fraction}", text="")
        assert json.loads(braid("eval", run.train().dir, "--json"))["tokens"] == 6 * held_out


def test_unfit_validation_data_is_named_with_a_remedy(_):
    write_folder("web", [np.arange(1000) % 50])
    write_folder("code", [np.arange(200) % 47])
    flags = ["--source.web.train=web", "--source.code.train=code"]
    log = new_run("no", *flags, "--data.valid_fraction=0.02", text="").train(status=2).log()
    assert "holds out 4 tokens of source.code.train" in log and "source.code.valid" in log, log
    Path("a.txt").write_text("some text " * 9)
    write_folder("wide", [np.arange(300, 400)], words=400)
    log = new_run("no", "--data.train=wide", "--data.valid=a.txt", text="").train(status=2).log()
    assert "braid tokenize" in log, log


def test_the_largest_tokenizer_travels_and_first_one_with_a_template(_):
    def source(name, template=None, eos="w0", **options):
        write_folder(name, documents(ord(name[0]), 20), **options)
        settings = {"chat_template": template, "eos_token": eos}
        Path(name, "tokenizer_config.json").write_text(json.dumps(settings))

    def train(*names, flags=(), status=0):
        sources = [f"--source.{name}.train={name}" for name in names]
        run = new_run("-".join(("run", *names)), *sources, "--train.steps=1", *flags, text="")
        return run.train(status=status)

    def kept(run):
        return json.loads((run.dir / "tokenizer/tokenizer_config.json").read_text())

    source("a")
    source("b", "B")
    source("c", "C", "w1", masks=[np.ones(len(text)) for text in documents(ord("c"), 20)])
    source("d", "D", words=60)
    source("e", words=60)
    assert kept(run := train("a", "b"))["chat_template"] == "B" and "differs" not in run.log()
    assert kept(train("a", flags=["--train.init=run-a-b"]))["chat_template"] == "B"
    assert kept(run := train("a", "b", "c"))["chat_template"] == "C"
    assert "/b) differs in its chat template and end token" in run.log(), run.log()
    assert kept(run := train("c", "d"))["chat_template"] == "D"
    assert "vocab = 60" in (run.dir / "config.ini").read_text()

    changed = Path("e/tokenizer.json")
    changed.write_text(changed.read_text().replace('"vocab"', '"merges": ["w1 w2"], "vocab"'))
    assert "differs in its merges" in train("d", "e").log()
    changed.write_text(changed.read_text().replace("w55", "other"))
    assert 'token 55 is "w55" in the first' in train("a", "d", "e", status=2).log()


def planned(*flags):
    Path("run.ini").write_text(MODEL)
    return json.loads(braid("plan", "run.ini", "--json", *flags))


def test_the_vocabulary_comes_from_folders_at_any_depth(_):
    Path("all/en/2024").mkdir(parents=True)
    write_folder("all/en/2024/a", documents(1, 20))
    write_folder("all/en/2024/b", documents(2, 20), words=70)
    for entry in ("all", "all/*", "all/en/2024/b/shard-00000"):
        run = new_run(f"run{len(entry)}", f"--data.train={entry}", "--train.steps=1", text="")
        assert "vocab = 70" in (run.train().dir / "config.ini").read_text()


def test_a_run_resumes_once_its_tokenizer_is_gone(_):
    write_folder("web", documents(1, 20))
    write_folder("named", documents(1, 20), words=60)
    flags = ["--data.train=web", "--data.tokenizer=named", "--train.steps=4"]
    whole = new_run("whole", *flags, text="").train()
    pieces = new_run("pieces", *flags, text="").train(0, "--train.stop_after=2")
    Path("named").rename("gone")
    assert pieces.train().bits() == whole.bits()
    assert "w59" in Path("pieces/tokenizer/tokenizer.json").read_text()


def test_plan_warns_of_absent_data_without_a_vocabulary(_):
    (warning,) = planned("--data.train=web")["warnings"]
    assert "web does not exist" in warning and "model.vocab" in warning
    assert not planned("--data.train=web", "--model.vocab=50")["warnings"]
    write_folder("web", documents(1, 20))
    assert not planned("--data.train=web")["warnings"]


def test_ranks_share_the_packing_and_a_resume_reads_it(_):
    write_folder("web", documents(1, 3000))
    flags = ["--data.train=web", "--data.packing=whole", "--data.valid_fraction=0.01"]
    flags += ["--train.steps=3", "--train.reproducible=true"]
    whole = new_run("whole", *flags, text="").train()
    pieces = new_run("pieces", *flags, text="").train(3, "--train.stop_after=1")
    kept = Path("pieces/packing.json")
    text = kept.read_text()
    assert text == Path("whole/packing.json").read_text()
    kept.write_text(text[:20])
    assert pieces.train(2, "--train.stop_after=2") and kept.read_text() == text
    assert pieces.train().bits() == whole.bits()
    counts = json.loads(text)
    assert sum(count["documents"] for count in counts.values()) == 3000
    for count in counts.values():
        count["windows"] = [windows + 1 for windows in count["windows"]]
    kept.write_text(json.dumps(counts))
    assert "documents have changed" in pieces.train(0, "--train.steps=4", status=2).log()


def test_the_log_tells_of_cuts_and_padding(_):
    # The windows of 9 hold 9, 7, 5 + 4 and 6 tokens.
    texts = [np.arange(length) for length in (15, 5, 4, 6)]
    write_folder("web", texts)
    write_folder("chats", texts, [np.ones(len(text)) for text in texts])
    for name in ("web", "chats"):
        flags = [f"--data.train={name}", "--data.packing=whole", "--train.steps=1"]
        log = new_run(f"run-{name}", *flags, text="").train().log()
        assert "cuts 1 of 4 documents, and 13.9% of the tokens are padding" in log, log
        assert ("cuts 1 of its 4 documents" in log) == (name == "chats"), log


def test_eval_gives_each_file_one_line_and_bits_per_byte(_):
    Path("texts").mkdir()
    for name, text in (("a", "some text " * 30), ("b", "short"), ("c", "x")):
        Path("texts", name).write_text(text)
    flags = ["--data.train=texts/a", "--data.valid_fraction=0.2", "--train.steps=1"]
    loss = new_run("run", *flags, text="").train().metrics()[-1]["valid_loss"]
    first, second = braid("eval", "run").splitlines()
    assert first.endswith("tokens, after step 1") and second.endswith(" bits per byte")
    assert abs(float(second.split()[0]) - loss / np.log(2)) < 1e-3
    alone = [braid("eval", "run", f"texts/{name}").splitlines() for name in "ab"]
    assert [len(lines) for lines in alone] == [2, 2] and "on 4 tokens" in alone[1][0]
    for entry in ("texts", "texts/*"):
        lines = braid("eval", "run", entry).splitlines()[2:]
        for name, line, own in zip("ab", lines, alone, strict=True):
            assert f"texts/{name}: loss " in line
            assert abs(float(line.split()[2]) - float(own[0].split()[1])) < 1e-5


run_tests(globals())
