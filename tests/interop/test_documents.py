"""Documents, chats and text, against transformers."""

import gzip
import json
import math

import pyarrow.parquet
import pytest
import tokenizers
import torch
import transformers
from conftest import ROOT
from judge import Judge, load, save_random_model

SIZES = {"vocab_size": 301, "hidden_size": 48, "intermediate_size": 70, "num_hidden_layers": 2}
SIZES |= {"num_attention_heads": 6, "num_key_value_heads": 3, "max_position_embeddings": 128}
SIZES |= {"bos_token_id": None, "eos_token_id": 0}
TEMPLATE = (
    "{% for m in messages %}<start>{{ m.role }}\n{{ m.content }}<end>\n{% endfor %}"
    "{% if add_generation_prompt %}<start>assistant\n{% endif %}"
)
LAYOUTS = [
    (0, []),
    (3, ["--parallel.zero=3"]),
    (2, ["--parallel.tensor=2"]),
    (3, ["--parallel.context=3"]),
    (2, ["--parallel.pipeline=2", "--memory.recompute=full"]),
    (4, ["--parallel.tensor=2", "--parallel.context=2", "--train.device=cuda-emulated"]),
    (4, ["--parallel.pipeline=2", "--train.device=cuda-emulated"]),
]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("documents")
    save_random_model(folder / "hf", "llama", SIZES)
    learnt = tokenizers.ByteLevelBPETokenizer()
    learnt.train([str(ROOT / "README.md")], vocab_size=301, special_tokens=["<end>", "<start>"])
    transformers.PreTrainedTokenizerFast(
        tokenizer_object=learnt._tokenizer, eos_token="<end>", chat_template=TEMPLATE
    ).save_pretrained(folder / "hf")
    return folder


@pytest.fixture(scope="module")
def judge(folder):
    return Judge(folder, eos=1)


@pytest.fixture(scope="module")
def tokenizer(folder):
    return transformers.AutoTokenizer.from_pretrained(folder / "hf")


@pytest.mark.parametrize(("ranks", "flags"), LAYOUTS)
def test_masked_documents_train_as_each_does_alone(braid, judge, tmp_path, ranks, flags):
    judge.check(braid, tmp_path / "run", ranks, "--data.document_mask=true", "--data.eos=1", *flags)
    judge.check_weights(tmp_path / "run")


def chat_of(number):
    turns = [(f"Add {number}.", f"It is {2 * number}."), ("Sure?", "Yes, " * (number % 3))]
    return [
        {"role": role, "content": text}
        for pair in turns[: 1 + number % 2]
        for role, text in zip(("user", "assistant"), pair, strict=True)
    ]


@pytest.fixture(scope="module")
def chats(braid, folder, tokenizer):
    """Tokenizes some chats, and returns the losses of their answers' tokens."""
    chats, model, losses = [chat_of(number) for number in range(9)], load(folder / "hf"), []
    (folder / "chats.jsonl").write_text("".join(json.dumps({"messages": c}) + "\n" for c in chats))
    output = folder / "chats"
    braid("tokenize", folder / "chats.jsonl", "--tokenizer", folder / "hf", "--output", output)
    for chat in chats:
        for turn in range(1, len(chat), 2):
            before, through = (
                tokenizer.apply_chat_template(
                    chat[:end], add_generation_prompt=end == turn, return_dict=False
                )
                for end in (turn, turn + 1)
            )
            ids = torch.tensor(through)
            each = torch.nn.functional.cross_entropy(
                model(ids[None, :-1]).logits[0], ids[1:], reduction="none"
            )
            losses += each[len(before) - 1 :].tolist()
    return losses


@pytest.mark.parametrize(("ranks", "flags"), LAYOUTS)
def test_a_chats_loss_is_that_of_its_answers(braid, judge, chats, tmp_path, ranks, flags):
    data = [f"--data.{key}={judge.folder / 'chats'}" for key in ("train", "valid")]
    data += ["--data.document_mask=true", "--data.packing=whole", "--data.seq_len=127"]
    line = judge.train(braid, tmp_path / "run", ranks, *data, "--train.steps=1", *flags)[0]
    assert line["initial_valid_loss"] == pytest.approx(sum(chats) / len(chats), abs=1e-5)
    assert line["loss"] == pytest.approx(line["initial_valid_loss"], abs=0.5)


def test_eval_scores_each_chat_alone_in_any_format(braid, folder, chats, tmp_path):
    rows = (folder / "chats.jsonl").read_bytes()
    (tmp_path / "a.jsonl.gz").write_bytes(gzip.compress(rows))
    (tmp_path / "b.zst").write_bytes(pyarrow.compress(rows, "zstd", asbytes=True))
    table = pyarrow.Table.from_pylist([json.loads(row) for row in rows.splitlines()])
    pyarrow.parquet.write_table(table, tmp_path / "c.parquet")
    expected = pytest.approx((sum(chats) / len(chats), len(chats)), abs=1e-5)
    scores = json.loads(braid("eval", folder / "hf", tmp_path, folder / "chats", "--json"))
    assert [(score["loss"], score["tokens"]) for score in scores["files"]] == [expected] * 4
    short = json.loads(
        braid(
            "eval",
            folder / "hf",
            folder / "chats",
            "--json",
            "--data.seq_len=1e6",
            "--data.packing=concat",
        )
    )
    assert (short["loss"], short["tokens"]) == expected
    (tmp_path / "asks.jsonl").write_text(json.dumps({"messages": chat_of(0)[:1]}))
    said = braid("eval", folder / "hf", tmp_path / "asks.jsonl", status=2)
    assert "asks.jsonl: no target counts" in said


def test_eval_scores_text_with_the_models_tokenizer(braid, folder, tokenizer, tmp_path):
    texts = {tmp_path / "a.txt": "A step of naïve training.", tmp_path / "b.txt": "Ranks " * 9}
    for path, text in texts.items():
        path.write_text(text)
    scores = json.loads(braid("eval", folder / "hf", *texts, "--json"))
    for text, score in zip(texts.values(), scores["files"], strict=True):
        ids = torch.tensor([[*tokenizer.encode(text), 0]])
        loss = load(folder / "hf")(ids, labels=ids).loss.item()
        assert (score["loss"], score["tokens"]) == pytest.approx((loss, ids.numel() - 1), abs=1e-5)
        bits = loss * ids.numel() / math.log(2)
        assert score["bits_per_byte"] == pytest.approx(bits / len(text.encode()), rel=1e-5)


def test_generate_takes_and_gives_text_and_stops(braid, judge, tokenizer, tmp_path):
    chat = [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Grüß dich"}]
    (tmp_path / "chat.jsonl").write_text((json.dumps({"messages": chat}) + "\n") * 9)
    model, data = judge.folder / "hf", tmp_path / "data"
    braid("tokenize", tmp_path / "chat.jsonl", "--tokenizer", model, "--output", data)
    flags = [f"--data.train={data}", "--data.valid=", "--data.packing=whole", "--optim.lr=0.01"]
    judge.train(braid, tmp_path / "run", 0, *flags, "--data.document_mask=true", "--train.steps=40")
    braid("export", tmp_path / "run", "--output", tmp_path / "hf")
    answer = braid("generate", tmp_path / "run", "--chat", "--prompt=Hi", "--temperature=0")
    assert answer == "Grüß dich\n"
    prompt = "<start>user\nHi<end>\n<start>assistant\nGr"
    ids = torch.tensor([tokenizer.encode(prompt)])
    theirs = load(tmp_path / "hf").generate(ids, max_new_tokens=30, do_sample=False)[0]
    ours = braid("generate", tmp_path / "hf", "--prompt", prompt, "--temperature=0")
    assert ours == tokenizer.decode(theirs[:-1]) + "\n"
