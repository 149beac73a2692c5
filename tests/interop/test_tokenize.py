"""`braid tokenize`, against the tokenizers themselves. Most tests call its package in-process."""

import bz2
import gzip
import io
import itertools
import json
import lzma
import os
import random
import signal
import struct
import subprocess
import sys
import tarfile
import time

import numpy as np
import pyarrow
import pyarrow.parquet
import pytest
import tokenizers
from conftest import ROOT
from tokenizers import decoders, models, normalizers, pre_tokenizers, processors, trainers
from transformers import AutoTokenizer, PreTrainedTokenizerFast

sys.path.insert(0, str(ROOT / "src"))

from braid_tokenize import job, pieces, shards, workers  # noqa: E402
from braid_tokenize.codec import Codec  # noqa: E402
from braid_tokenize.errors import InputError  # noqa: E402
from braid_tokenize.folder import Folder  # noqa: E402

BRAID = os.environ.get("BRAID_BIN", ROOT / "build/bin/braid")
KINDS = ["bytes", "sentencepiece", "unigram", "wordpiece"]
SPECIAL = ["<unk>", "<s>", "</s>", "<|start|>", "<|end|>"]
WORDS = [
    "the",
    "a",
    "rank",
    "ranks",
    "token",
    "tokens",
    "of",
    "train",
    "training",
    "step",
    "loss",
    "is",
    "are",
    "naïve",
    "größe",
]
ODD = ["\n", "\n\n", "  ", "\t", ". ", "2024", "1", "'s", "日本語", "🙂", "é", "\u2028", "</s>"]
TEXTS = ["the loss\nof a step", " größe 日本語 🙂\u2028", "tokens", "a </s> rank\n"]

TURN = "<|start|>{{ m.role }}\n%s{%% endfor %%}"
EACH = "{{ bos_token }}{% for m in messages %}"
BODY = "{{ m.content }}<|end|>\n"
PROMPT = "{% if add_generation_prompt %}<|start|>assistant\n{% endif %}"
TAGGED = (
    "{% if m.role == 'assistant' %}{% generation %}{{ m.content }}{% endgeneration %}"
    "{% else %}{{ m.content }}{% endif %}<|end|>\n"
)
TEMPLATES = {
    "plain": EACH + TURN % BODY + PROMPT,
    "tagged": EACH + TURN % TAGGED + PROMPT,
    "no prompt": EACH + "{% if m.role == 'assistant' %} {{ m.content }}</s>{% else %}"
    "[INST] {{ m.content }} [/INST]{% endif %}{% endfor %}",
}


def prose(rng, words):
    return "".join(
        rng.choice(ODD) if rng.random() < 0.2 else " " + rng.choice(WORDS) for _ in range(words)
    )


def train(kind):
    text = [prose(random.Random(seed), 40).replace("</s>", "") for seed in range(100)]
    text += ["a" * 40, " " * 40, "ab" * 20, "0123456789" * 4]
    options = {"vocab_size": 400, "special_tokens": SPECIAL, "show_progress": False}
    if kind == "bytes":
        tokenizer = tokenizers.Tokenizer(models.BPE())
        digits = pre_tokenizers.Split(tokenizers.Regex(r"\p{N}{1,3}"), "isolated")
        byte_level = pre_tokenizers.ByteLevel(add_prefix_space=False)
        tokenizer.pre_tokenizer = pre_tokenizers.Sequence([digits, byte_level])
        tokenizer.decoder = decoders.ByteLevel()
        trainer = trainers.BpeTrainer(initial_alphabet=byte_level.alphabet(), **options)
    elif kind == "sentencepiece":  # As Llama 2's: no words, and bytes for unknown characters.
        tokenizer = tokenizers.Tokenizer(models.BPE(byte_fallback=True))
        tokenizer.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme="first", split=False)
        steps = [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse()]
        tokenizer.decoder = decoders.Sequence([*steps, decoders.Strip(" ", 1, 0)])
        text = [each.encode("ascii", "ignore").decode() for each in text]
        trainer = trainers.BpeTrainer(**options)
    elif kind == "unigram":
        tokenizer = tokenizers.Tokenizer(models.Unigram())
        tokenizer.normalizer = normalizers.NFKC()
        tokenizer.pre_tokenizer = pre_tokenizers.Metaspace()
        tokenizer.decoder = decoders.Metaspace()
        trainer = trainers.UnigramTrainer(unk_token="<unk>", **options)
    else:
        tokenizer = tokenizers.Tokenizer(models.WordPiece(unk_token="<unk>"))
        tokenizer.normalizer = normalizers.BertNormalizer()
        tokenizer.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
        tokenizer.decoder = decoders.WordPiece(cleanup=False)
        trainer = trainers.WordPieceTrainer(**options)
    tokenizer.train_from_iterator(text, trainer)
    if kind == "sentencepiece":
        saved = json.loads(tokenizer.to_str())
        vocab = saved["model"]["vocab"]
        vocab |= {f"<0x{byte:02X}>": len(vocab) + byte for byte in range(256)}
        tokenizer = tokenizers.Tokenizer.from_str(json.dumps(saved))
    if form := {"sentencepiece": "<s> $A", "unigram": "$A </s>"}.get(kind):
        marks = [("<s>", 1), ("</s>", 2)]
        tokenizer.post_processor = processors.TemplateProcessing(form, special_tokens=marks)
    return PreTrainedTokenizerFast(tokenizer_object=tokenizer, bos_token="<s>", eos_token="</s>")


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    """Each kind of tokenizer's folder."""
    folders = {kind: tmp_path_factory.mktemp(kind) for kind in KINDS}
    for kind, folder in folders.items():
        tokenizer = train(kind)
        tokenizer.chat_template = TEMPLATES["plain"]
        tokenizer.save_pretrained(folder)
        (folder / "generation_config.json").write_text('{"eos_token_id": [2, 4]}')
    return folders


@pytest.fixture(autouse=True)
def scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("BRAID_PYTHON", sys.executable)


@pytest.fixture
def tokenize(saved, tmp_path):
    def run(*inputs, tokenizer=saved["bytes"], output="out", field="text", threads=2):
        job.run(list(map(str, inputs)), str(tokenizer), tmp_path / output, field, threads, "auto")
        return tmp_path / output

    return run


def own_tokens(folder, texts):
    rows = AutoTokenizer.from_pretrained(folder)(texts)["input_ids"]
    return [row if row[-1:] == [2] else [*row, 2] for row in rows]


def read(folder):
    """The documents and their masks, by way of Megatron's index."""
    manifest = json.loads((folder / "braid-data.json").read_text())
    assert manifest["format"] == 1 and manifest["complete"]
    documents, masks = [], []
    for shard in manifest["shards"]:
        path = folder / shard["name"]
        index = path.with_suffix(".idx").read_bytes()
        magic, version, code, count, bounds = struct.unpack_from("<9sQBQQ", index)
        assert (magic, version, count) == (b"MMIDIDX\0\0", 1, shard["documents"])
        lengths = np.frombuffer(index, "<i4", count, 34)
        offsets = np.frombuffer(index, "<i8", count, 34 + 4 * count)
        assert np.frombuffer(index, "<i8", -1, 34 + 12 * count).tolist() == list(range(count + 1))
        tokens = np.fromfile(path.with_suffix(".bin"), {8: "<u2", 4: "<i4"}[code])
        assert path.with_suffix(".mask").exists() == shard["mask"] and bounds == count + 1
        mask = np.fromfile(path.with_suffix(".mask"), "u1") if shard["mask"] else tokens * 0 + 1
        assert len(tokens) == len(mask) == lengths.sum() == shard["tokens"]
        for start, length in zip(offsets // tokens.itemsize, lengths):
            documents.append(tokens[start : start + length].tolist())
            masks.append(mask[start : start + length].tolist())
    return documents, masks


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.glob("shard-*")}


def lines(rows, **options):
    rows = [{"text": row} if isinstance(row, str) else row for row in rows]
    return "".join(json.dumps(row, **options) + "\n" for row in rows).encode()


def write(name, data):
    os.makedirs(os.path.dirname(name) or ".", exist_ok=True)
    with open(name, "wb") as file:
        file.write(data)
    return name


def parquet(rows):
    file = io.BytesIO()
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(rows), file, row_group_size=3)
    return file.getvalue()


def zstd(data):
    return pyarrow.compress(data, "zstd", asbytes=True)


def tar(data):
    file = io.BytesIO()
    with tarfile.open(fileobj=file, mode="w:gz") as archive:
        member = tarfile.TarInfo("a.txt")
        member.size = len(data)
        archive.addfile(member, io.BytesIO(data))
    return file.getvalue()


ROWS = lines(TEXTS, ensure_ascii=False)
FORMS = {
    "a.jsonl": lines(TEXTS),
    "a.json": ROWS,
    "a.txt": ROWS,
    "no-last-newline": ROWS[:-1],
    "windows": b"\xef\xbb\xbf" + ROWS.replace(b"\n", b"\r\n\r\n"),
    "empty-rows": lines(["", *TEXTS, ""]),
    "a.json.gz": gzip.compress(ROWS[:40]) + gzip.compress(ROWS[40:]),
    "a.zst": zstd(ROWS[:40]) + zstd(ROWS[40:]),
    "a.xz": lzma.compress(ROWS),
    "a.bz2": bz2.compress(ROWS),
    "a.parquet": parquet([{"id": 1, "text": text} for text in TEXTS]),
}


@pytest.mark.parametrize("name", FORMS)
def test_every_format_gives_the_same_documents(tokenize, saved, name):
    output = tokenize(write(name, FORMS[name]))
    assert read(output)[0] == own_tokens(saved["bytes"], TEXTS)
    manifest = json.loads((output / "braid-data.json").read_text())
    assert manifest["shards"][0]["bytes"] == len("".join(TEXTS).encode())
    assert not manifest["shards"][0]["mask"] and manifest["eos"] == 2


def test_folders_and_globs_are_read_in_order(tokenize, saved):
    write("in/b/1.txt", b"\xef\xbb\xbf" + TEXTS[0].replace("\n", "\r\n").encode())
    write("in/b/2.txt.zst", zstd(TEXTS[1].encode()))
    write("in/c.jsonl", lines({"body": text} for text in TEXTS[2:]))
    write("in/README.md", b"About the data")
    write("in/.cache/x", b"hidden")
    for output, words in [("in/out", ["in"]), ("2", ["in/**"]), ("3", ["in/b/*", "in/c.jsonl"])]:
        documents, _ = read(tokenize(*words, output=output, field="body"))
        assert documents == own_tokens(saved["bytes"], TEXTS)


@pytest.mark.parametrize("package", ['{\n  "name": "a"\n}', '{"name": "a"}', "[1]"])
def test_a_source_tree_can_be_read_as_text(braid, saved, tmp_path, package):
    texts = {"README.md": "a rank", "package.json": package, "rows.jsonl": ROWS.decode()}
    for name, text in texts.items():
        write(f"tree/{name}", text.encode())
    command = ["tokenize", "tree", "--tokenizer", saved["bytes"], "--output"]
    assert "--format text" in braid(*command, "refused", status=2)
    braid(*command, "out", "--format=text")
    assert read(tmp_path / "out")[0] == own_tokens(saved["bytes"], list(texts.values()))


BAD = [
    (ROWS + b'{"text": "cut', r"bad:5: .*truncated"),
    (b'{"text": oops}\n' + ROWS, "bad:1: expected a JSON object"),
    (ROWS + b'\n{"body": "a"}\n', 'bad:6: .*found "body"; --field'),
    (ROWS + b'{"text": 3}\n', "bad:5: .*must be a string"),
    (ROWS + b'{"text": "\\ud83d"}\n', "bad:5: .*surrogate"),
    (ROWS + b'{"messages": [{"from": "human"}]}\n', 'bad:5: message 1 has no "role"'),
    ("a\nb\ncafé".encode("cp1252"), "bad:3: .*not UTF-8"),
    ("some text".encode("utf-16-le"), "bad is not UTF-8"),
    (tar(b"text " * 20000), "tar archive"),
    (b'[{"text": "a"}]', "JSON array"),
    (b'{\n  "text": "a"\n}', "over several lines"),
    (gzip.compress(ROWS)[:-12], "bad: it is truncated"),
    (zstd(ROWS)[:-5], "bad: it is truncated"),
    (FORMS["a.parquet"][:-5], "bad: it is truncated"),
    (parquet([{"text": "a"}, {"text": None}]), 'bad: row 2: "text" is null'),
    (parquet([{"body": "a"}]), 'found "body"'),
    (b"", "hold no text"),
]


@pytest.mark.parametrize(("data", "message"), BAD, ids=[message for _, message in BAD])
def test_bad_input_is_named(tokenize, data, message):
    with pytest.raises(InputError, match=message):
        tokenize(write("bad", data))


@pytest.mark.parametrize("kind", KINDS)
def test_long_documents_get_the_tokens_of_the_whole(tokenize, saved, monkeypatch, kind):
    for module in (pieces, workers):
        monkeypatch.setattr(module, "PIECE", 2048)
    rng = random.Random(1)
    runs = ["a", " ", "\n", "ab", "0123456789", "日本語", "🙂", "</s>", "e\u0301", "\u0301"]
    texts = [prose(rng, 9000), "".join(rng.choices("0123456789", k=20000))]
    texts += [prose(rng, 700) + run * (12001 // len(run)) + prose(rng, 700) for run in runs]
    texts += [
        "".join(prose(rng, 99) + rng.choice(runs) * rng.randrange(900) for _ in range(20))
        for _ in range(4)
    ]
    files = write("a.jsonl", lines(texts)), write("b.txt", (texts[0] * 3).encode())
    documents, _ = read(tokenize(*files, tokenizer=saved[kind]))
    expected = own_tokens(saved[kind], [*texts, texts[0] * 3])
    assert [a == b for a, b in zip(documents, expected, strict=True)] == [True] * len(expected)


def test_a_large_vocabulary_takes_four_bytes(tokenize):
    vocab = {word: i for i, word in enumerate(SPECIAL + [f"w{i}" for i in range(5, 70000)])}
    words = tokenizers.Tokenizer(models.WordLevel(vocab, "<unk>"))
    words.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    words.enable_truncation(2)
    PreTrainedTokenizerFast(tokenizer_object=words, eos_token="</s>").save_pretrained("large")
    output = tokenize(write("a", b"w69999 w7 w65536"), tokenizer="large")
    assert read(output)[0] == [[69999, 7, 65536, 2]]


def chat(rng, turns):
    roles = ["system"] * rng.randrange(2) + ["user", "assistant"] * turns
    return [{"role": role, "content": rng.choice(WORDS) + prose(rng, 6)} for role in roles]


def with_template(folder, template):
    tokenizer = AutoTokenizer.from_pretrained(folder)
    tokenizer.chat_template = template
    tokenizer.save_pretrained("chatty")
    return tokenizer


@pytest.mark.parametrize("template", TEMPLATES)
def test_a_turn_counts_with_the_tokens_that_it_adds(tokenize, saved, template):
    tokenizer = with_template(saved["bytes"], TEMPLATES[template])
    rng = random.Random(2)
    chats = [chat(rng, turns) for turns in (1, 2, 3, 4)]
    pair = [{"role": "user", "content": "a rank"}, {"role": "assistant", "content": "the loss"}]
    rows = ["some text", *({"messages": each} for each in chats)]
    rows += [{"prompt": "a rank", "completion": "the loss"}]
    rows += [{"prompt": pair[:1], "completion": pair[1:]}]
    files = write("a", lines(rows)), write("b", parquet([{"messages": chats[2]}]))
    documents, masks = read(tokenize(*files, tokenizer="chatty"))
    assert masks[0] == [1] * len(documents[0])

    def ids(messages, prompt=False):
        return tokenizer.apply_chat_template(messages, add_generation_prompt=prompt)["input_ids"]

    chats += [pair, pair, chats[2]]
    for messages, tokens, mask in zip(chats, documents[1:], masks[1:], strict=True):
        expected = np.zeros(len(tokens), int)
        for i, message in enumerate(messages):
            if message["role"] == "assistant":
                expected[len(ids(messages[:i], True)) : len(ids(messages[: i + 1]))] = 1
        assert tokens == ids(messages) and mask == expected.tolist() and 0 < sum(mask) < len(mask)


def test_a_template_may_drop_earlier_thinking(tokenize, saved):
    body = "{{ m.content if loop.last else m.content.split('</think>')[-1] }}<|end|>\n"
    tokenizer = with_template(saved["bytes"], EACH + TURN % body + PROMPT)
    turns = ["one", "<think>a</think>two", "three", "<think>b</think>four"]
    messages = [{"role": r, "content": c} for r, c in zip(["user", "assistant"] * 2, turns)]
    [tokens], [mask] = read(
        tokenize(write("a", lines([{"messages": messages}])), tokenizer="chatty")
    )
    counted = tokenizer.decode(list(itertools.compress(tokens, mask)))
    assert counted == "two<|end|>\n<think>b</think>four<|end|>\n"


@pytest.mark.parametrize(
    ("template", "message"),
    [
        (None, "has none"),
        ("{{ raise_exception('roles must alternate') }}", "roles must alternate"),
        ("{{ messages | length }}" + TEMPLATES["plain"], "rewrites the conversation"),
    ],
)
def test_a_chat_that_the_template_cannot_take_is_named(tokenize, saved, template, message):
    with_template(saved["bytes"], template)
    rows = ["text", {"messages": chat(random.Random(3), 2)}]
    with pytest.raises(InputError, match=f"a:2: .*{message}"):
        tokenize(write("a", lines(rows)), tokenizer="chatty")


def test_workers_and_interruptions_change_no_shard(tokenize, monkeypatch, capsys):
    monkeypatch.setattr(shards, "SHARD_BYTES", 4000)
    for module in (pieces, workers):
        monkeypatch.setattr(module, "PIECE", 2048)
    rng = random.Random(4)
    rows = [{"messages": chat(rng, 1)} if i % 17 == 9 else prose(rng, 90) for i in range(40)]
    write("in/a.gz", gzip.compress(lines(rows)))
    write("in/b.txt", prose(rng, 8000).encode())
    write("in/c", parquet([{"text": prose(rng, 200)} for _ in range(9)]))
    expected = contents(tokenize("in", output="one", threads=1))
    assert "shard-00002.bin" in expected and "shard-00000.mask" in expected
    assert contents(tokenize("in", output="five", threads=5)) == expected

    # Each attempt saves after a few pieces, and then writes a few that it does not save.
    write_piece = job.Job._write
    left = 0

    def interrupted(self, piece):
        nonlocal left
        write_piece(self, piece)
        left -= 1
        if left == 3:
            self._save()
        if left == 0:
            self._writer.sync()
            raise KeyboardInterrupt

    monkeypatch.setattr(job.Job, "_write", interrupted)
    for _ in range(70):
        left = rng.randrange(4, 14)
        try:
            output = tokenize("in", threads=rng.randrange(1, 4))
            break
        except KeyboardInterrupt:
            pass
    assert contents(output) == expected
    assert capsys.readouterr().err.count("going on after") > 5


def test_a_chat_beside_a_text_is_not_lost_silently(tokenize, capsys):
    row = {"messages": chat(random.Random(1), 2)}
    expected = read(tokenize(write("a", lines([row])), output="1"))
    assert read(tokenize(write("b", lines([row | {"text": ""}])), output="2")) == expected
    assert "warning" not in capsys.readouterr().err
    tokenize(write("c", lines([row | {"text": "a"}] * 2)), output="3")
    assert capsys.readouterr().err.count("a row with both") == 1
    assert read(tokenize("c", output="4", field="messages"))[1] == expected[1] * 2


def test_a_mended_row_lets_the_job_go_on(tokenize, saved):
    with pytest.raises(InputError, match="a:5"):
        tokenize(write("a", ROWS + b"{oops\n"))
    with pytest.raises(InputError, match="has changed in the part"):
        tokenize(write("a", lines(["other"]) + ROWS))
    assert read(tokenize(write("a", ROWS * 2)))[0] == own_tokens(saved["bytes"], TEXTS * 2)


def test_a_folder_belongs_to_one_job(tokenize, saved, tmp_path, capsys):
    before = contents(tokenize(write("a", ROWS)))
    tokenize("a")
    assert "already holds" in capsys.readouterr().out
    with pytest.raises(InputError, match="another tokenizer"):
        tokenize("a", tokenizer=saved["unigram"])
    with pytest.raises(InputError, match="before a changed"):
        tokenize(write("a", ROWS * 2))
    with pytest.raises(InputError, match="holds other files"):
        tokenize("a", output=os.path.dirname(write("mine/notes", b"keep")))
    assert contents(tmp_path / "out") == before and os.listdir("mine") == ["notes"]
    other = Folder(tmp_path / "busy")
    with pytest.raises(InputError, match="another job"):
        tokenize("a", output="busy")
    other.close()


@pytest.mark.parametrize("kind", KINDS)
def test_streamed_text_is_that_of_the_whole(saved, kind):
    tokenizer, codec = AutoTokenizer.from_pretrained(saved[kind]), Codec(str(saved[kind]))
    assert codec.stop_tokens() == [2, 4]
    rng = random.Random(5)
    for attempt in range(100):
        prompt = codec.encode(prose(rng, attempt % 4))
        answer = tokenizer.encode(prose(rng, 20) + "🙂語" * (attempt % 9), add_special_tokens=False)
        if kind == "bytes" and attempt % 2:  # A model may also make bytes that are no characters.
            answer = rng.choices(range(len(tokenizer)), k=60)
        streamed = "".join(map(codec.decode_next, answer)) + codec.finish()
        assert tokenizer.decode(prompt) + streamed == tokenizer.decode(prompt + answer)


def test_a_prompt_gets_no_end_token(saved):
    for kind in KINDS:
        [whole] = own_tokens(saved[kind], ["the loss"])
        assert Codec(str(saved[kind])).encode("the loss") == whole[:-1]
    tokenizer = AutoTokenizer.from_pretrained(saved["sentencepiece"])
    messages = [{"role": "system", "content": "a"}, {"role": "user", "content": "rank"}]
    expected = tokenizer.apply_chat_template(messages, add_generation_prompt=True)["input_ids"]
    assert Codec(str(saved["sentencepiece"])).encode_chat("rank", "a") == expected


def test_the_command_goes_on_after_a_kill(braid, saved, tmp_path):
    texts = [prose(random.Random(seed), 200) for seed in range(20)]
    write("a.jsonl", lines({"body": text} for text in texts) * 50)
    words = ["tokenize", "a.jsonl", "--tokenizer", saved["bytes"], "--output", "out"]
    words += ["--field", "body", "--workers", "3"]
    with subprocess.Popen([BRAID, *words]) as process:
        while process.poll() is None and not os.path.exists("out/shard-00000.bin"):
            time.sleep(0.005)
        process.kill()
    assert process.returncode in (0, -signal.SIGKILL)
    assert "in 1,000 documents" in braid(*words)
    # The folder is also a tokenizer's.
    assert read(tmp_path / "out")[0] == own_tokens(tmp_path / "out", texts) * 50
    assert Codec("out").stop_tokens() == [2, 4]


def test_the_command_says_what_to_install(braid, saved, monkeypatch):
    words = ["tokenize", write("a", b"text"), "--tokenizer", saved["bytes"], "--output", "out"]
    write("bare", f'#!/bin/sh\nexec {sys.executable} -S "$@"\n'.encode())
    os.chmod("bare", 0o755)
    for python in ("./bare", "./absent"):
        monkeypatch.setenv("BRAID_PYTHON", python)
        said = braid(*words, status=2)
        assert "pip install transformers" in said and "BRAID_PYTHON" in said


def test_the_script_writes_the_same_tokens_as_one_array(saved):
    files = write("a.json", ROWS), write("b.txt", b"the loss")
    script = [sys.executable, ROOT / "scripts/tokenize_text.py", *files, "--output", "a.npy"]
    said = subprocess.check_output([*script, "--tokenizer", saved["sentencepiece"]], text=True)
    expected = sum(own_tokens(saved["sentencepiece"], [*TEXTS, "the loss"]), [])
    assert np.load("a.npy").tolist() == expected and np.load("a.npy").dtype == np.uint16
    assert said.startswith(f"{len(expected)} tokens in a.npy; model.vocab is at least ")
