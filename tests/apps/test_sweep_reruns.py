"""Which runs a sweep or a report takes for the same, and what a sweep's folder keeps."""

import csv
import json
import os
import random
import re
import resource
import shutil
import struct
import subprocess
import sys
from pathlib import Path

import h5py
import runs
from reports import fake_results, fake_run, section

BRAID = os.path.abspath(sys.argv[1])
os.environ["OMP_NUM_THREADS"] = "1"
BASE = """[model]
residual = plain
layers = 1
hidden = 32
heads = 2
ffn = 32
[data]
train = text.txt
valid = valid.txt
seq_len = 8
[train]
threads = 1
global_batch = 2
steps = 2
"""
# Starts each run's job, which ends at once.
IDLE = "--mpirun=true"


def braid(*arguments, status=0):
    def limit():
        resource.setrlimit(resource.RLIMIT_DATA, (2**30, 2**30))

    done = subprocess.run(
        [BRAID, *arguments], capture_output=True, text=True, timeout=200, preexec_fn=limit
    )
    assert done.returncode == status, (done.stdout + done.stderr)[-2000:]
    return done.stdout + done.stderr


def write_model(folder, **fields):
    """A Hugging Face folder of BASE's model."""
    shapes = {"embed_tokens": [256, 32], "norm": [32]}
    shapes |= {f"layers.0.{name}_layernorm": [32] for name in ("input", "post_attention")}
    shapes |= {f"layers.0.self_attn.{name}_proj": [32, 32] for name in "qkvo"}
    shapes |= {f"layers.0.mlp.{name}_proj": [32, 32] for name in ("gate", "up", "down")}
    shapes = {f"model.{name}.weight": shape for name, shape in shapes.items()}
    header, values, draws = {}, b"", random.Random(0)
    for name, shape in (shapes | {"lm_head.weight": [256, 32]}).items():
        count = shape[0] * (shape + [1])[1]
        ends = [len(values), len(values) + 4 * count]
        header[name] = {"dtype": "F32", "shape": shape, "data_offsets": ends}
        values += struct.pack(f"<{count}f", *(draws.random() - 0.5 for _ in range(count)))
    text = json.dumps(header).encode()
    Path(folder).mkdir()
    Path(folder, "model.safetensors").write_bytes(struct.pack("<Q", len(text)) + text + values)
    config = {"model_type": "llama", "vocab_size": 256, "num_hidden_layers": 1, "hidden_size": 32}
    config |= {"num_attention_heads": 2, "intermediate_size": 32}
    Path(folder, "config.json").write_text(json.dumps(config | fields))


def change_byte(file, at):
    content = bytearray(Path(file).read_bytes())
    content[at] ^= 1
    Path(file).write_bytes(content)


def write_project():
    """Each copy differs from its original in one byte, which no sample reaches."""
    Path("base.ini").write_text(BASE)
    Path("text.txt").write_text("".join(f"{i}\n" for i in range(100000)))
    Path("valid.txt").write_text("".join(f"{i} " for i in range(100)))
    write_model("A")
    write_model("B")
    change_byte("B/model.safetensors", -4)
    for name in ("text", "valid"):
        change_byte(shutil.copy(f"{name}.txt", f"other-{name}.txt"), 100)


def sweep(text, *flags, status=0):
    Path("s.ini").write_text("[sweep]\nbase = base.ini\n" + text)
    return braid("sweep", "s.ini", "--dir=out", *flags, status=status)


def states(text, *flags):
    lines = sweep(text, "--dry-run", "--json", "--flops=1e9", *flags).splitlines()
    return [json.loads(line)["state"] for line in lines]


def column(name):
    with open("out/results.csv", newline="") as file:
        return [row[name] for row in csv.DictReader(file)]


def finish_runs():
    for folder in filter(None, column("folder")):
        fake_results(Path("out", folder))


def test_every_byte_and_setting_counts(tmp):
    write_project()
    write_model("eps", rms_norm_eps=0.01)
    write_model("same", transformers_version="5")
    for name in ("A", "B"):
        shard = shutil.copytree(name, f"split-{name}") + "/model.safetensors"
        os.renames(shard, f"split-{name}/parts/1")
        index = {"weight_map": {"lm_head.weight": "parts/1"}}
        Path(shard + ".index.json").write_text(json.dumps(index))
    for text, count in (
        ("train.init = A, B, eps, same", 3),
        ("train.init = split-A, split-B", 2),
        ("train.init = eps\nmodel.norm_eps = 1e-6, 0.01", 2),
        ("model.head_dim = 0, 8, 16\nmodel.rope_type = auto, default", 2),
        ("data.train = text.txt, other-text.txt, ./text.txt", 2),
        ("data.valid = valid.txt, other-valid.txt", 2),
    ):
        assert states(text) == ["pending"] * count, text
    sweep("train.init = eps\n[point own]\n[point default]\nmodel.norm_eps = 1e-6", IDLE)
    assert len(set(column("folder"))) == 2

    braid("train", "base.ini", "--run.dir=pre")
    for name in ("moments", "place"):
        with h5py.File(shutil.copy("pre/checkpoints/step-00000002.h5", name), "r+") as file:
            if name == "place":
                file.attrs.modify("data_position", 8)
            else:
                file["optim/v/lm_head.weight"][-1, -1] = 1
    assert len(states("train.steps = 3\ntrain.branch = pre, moments, place")) == 3


def test_a_project_may_move_but_not_change(tmp):
    os.mkdir("here")
    os.chdir("here")
    write_project()
    sweep("train.init = A", IDLE)
    finish_runs()
    os.chdir(shutil.copytree(".", tmp / "there"))
    assert states("train.init = A") == ["finished"]

    last = Path("other-valid.txt").stat().st_ctime
    runs.wait_for(lambda: Path("s.ini").touch() or Path("s.ini").stat().st_ctime > last + 3, "age")
    sweep("train.init = A", IDLE)
    assert Path("out/.sweep-digests").exists()
    before = Path("text.txt").stat()
    change_byte("text.txt", 100)
    os.utime("text.txt", ns=(before.st_atime_ns, before.st_mtime_ns))
    assert states("train.init = A") == ["pending"]

    Path("edit.sh").write_text("echo more >> valid.txt")
    assert "valid.txt has changed while the sweep ran" in sweep("", "--mpirun=sh edit.sh")


def test_a_narrower_sweep_keeps_the_rows(tmp):
    write_project()
    wide = "train.init = A, B\ncheckpoint.every = 1, 2\n[point a]\n[point twin]\n"
    wide += "[point odd]\nparallel.tensor = 3"
    sweep(wide, IDLE)
    finish_runs()
    sweep(wide, IDLE)
    table, names = Path("out/results.csv").read_text(), section("Runs")["table"]
    assert len(column("state")) == 12
    shutil.rmtree("A")
    for text in ("train.init = B\ncheckpoint.every = 2\n[point a]", wide.replace("A, B", "B")):
        assert "training in" not in sweep(text, IDLE)
        assert Path("out/results.csv").read_text() == table and section("Runs")["table"] == names
    shutil.rmtree("out/" + column("folder")[0])
    sweep("train.init = B\ncheckpoint.every = 2\n[point a]", IDLE)
    assert len(column("state")) == 10


def test_fewer_ranks_keep_their_threads(tmp):
    write_project()
    Path("base.ini").write_text(BASE.replace("threads = 1\n", ""))
    del os.environ["OMP_NUM_THREADS"]
    sweep("ranks = 1, 2, 1024", IDLE)
    folders = column("folder")
    sweep("ranks = 1, 2", IDLE)
    os.environ["OMP_NUM_THREADS"] = "1"
    assert column("folder") == folders and len(list(Path("out/runs").iterdir())) == 3


def test_kept_rows_show_how_they_differ(tmp):
    write_project()
    sweep("train.seed = 1, 2", IDLE)
    first = column("folder")
    Path("base.ini").write_text(BASE + "[optim]\nlr = 0.5")
    sweep("train.seed = 1, 2", IDLE)
    assert len(column("folder")) == 2 and not set(first) & set(column("folder"))
    Path("base.ini").write_text(BASE)
    change_byte("valid.txt", 100)
    sweep("train.seed = 2", IDLE)
    assert column("train.seed") == ["1", "2"] and column("optim.lr") == ["0.5", "0.001"]
    assert ["as it was" in cell for cell in column("data.valid")] == [True, False]

    shutil.rmtree("out")
    sweep("", IDLE)
    sweep("", IDLE, "--optim.lr=0.5")
    assert [row[0] for row in section("Runs")["table"][1:]] == ["lr=0.001", "lr=0.5"]


def test_released_folders_keep_their_runs(tmp):
    """The release gave A and B one folder, and trained A."""

    def restore(project):
        shutil.rmtree("out", ignore_errors=True)
        shutil.copytree(runs.ROOT / "tests/data/sampled-sweep", "out", copy_function=shutil.copy)
        for file in tmp.glob("out/**/*.*"):
            file.write_text(file.read_text().replace("/tmp/project", str(project)))

    write_project()
    points = {name: f"[point {name}]\ntrain.init = {name}\n" for name in "AB"}
    text = points["B"] + points["A"] + "[point new]\ntrain.seed = 1, 2\n"
    for project in (tmp / "gone", tmp):
        restore(project)
        for _ in range(2):
            assert states(text) == ["pending", "finished", "finished", "finished"]
            log = sweep(text, IDLE)
            assert column("state") == ["pending", "finished", "finished", "finished"]
            assert ("moved or written" in log) == (project != tmp)
            project = tmp
    change_byte("text.txt", 100)
    assert states(text) == ["pending"] * 4
    change_byte("text.txt", 100)

    restore(tmp)
    sweep(points["B"], IDLE)
    assert column("state") == ["finished", "pending", "finished", "finished"]

    restore(tmp)
    launched = next(tmp.glob("out/runs/A-*/launch.ini"))
    launched.write_text(launched.read_text().replace("norm_eps = 1e-06", "norm_eps = 0.01"))
    assert "model.norm_eps was 0.01 and is now 1e-06" in sweep(text, IDLE)
    sweep(text, IDLE)
    assert (column("point")[0], column("state")[0]) == ("A, earlier", "finished")
    assert column("model.norm_eps") == ["0.01"] + ["1e-06"] * 4


def test_a_run_on_data_that_changed_for_a_while_is_named(tmp):
    write_project()
    sweep("", IDLE)
    original = Path("text.txt").read_text()
    Path("text.txt").write_text(original[::-1])
    braid("train", f"out/{column('folder')[0]}/launch.ini")
    Path("text.txt").write_text(original)
    assert "while data.train had other tokens" in sweep("", IDLE)


def test_released_rows_outlive_a_change_of_rules(tmp):
    """The release kept the min_lr of a run's config.ini, and named the folder by it."""
    write_project()
    shutil.copytree(runs.ROOT / "tests/data/sampled-sweep", "out", copy_function=shutil.copy)
    for file in tmp.glob("out/**/*.*"):
        text = file.read_text().replace("/tmp/project", str(tmp)).replace("dbf0868827", "0" * 10)
        file.write_text(re.sub("min_lr = .*", "min_lr = 0", text) if "dbf0" in str(file) else text)
    Path("out/runs/new-seed=1-dbf0868827").rename("out/runs/new-seed=1-" + "0" * 10)
    for _ in range(2):
        sweep("[point new]\ntrain.seed = 1, 2\n", IDLE)
        rows = list(zip(column("point"), column("state")))
        assert ("new, earlier", "finished") in rows and ("new", "pending") in rows, rows


def test_the_users_files_are_kept(tmp):
    write_project()
    own = {"results.csv": "a,b\n", "report.html": "<p>mine", "sweep.json": '{"method": "grid"}'}
    os.makedirs("out/runs/mine")
    for name, text in own.items():
        Path("out", name).write_text(text)
    assert sweep("", IDLE).count("so it is kept as") == 3
    assert all(Path("out", name + ".kept").read_text() == text for name, text in own.items())

    (folder,) = column("folder")
    shutil.copytree("out/" + folder, "out/" + folder.replace("/", "/0-copy-"))
    assert "kept" not in sweep("", IDLE) and column("folder") == [folder]
    noted = Path("out/results.csv").read_text().replace("state,", "state,acc.top1,")
    Path("out/results.csv").write_text(noted)
    braid("report", "out")
    assert Path("out/results.csv.kept-2").read_text() == noted

    fake_run("run")
    for name in ("report.html", "sweep.json"):
        Path("run", name).write_text(own[name])
    assert "kept" in braid("report", "run") and "kept" not in braid("report", "run")
    assert Path("run/report.html.kept").read_text() == own["report.html"]


def test_a_report_pairs_only_runs_on_the_same_files(tmp):
    write_project()
    for key, file, at in (("train", "text.txt", 100), ("valid", "valid.txt", 100)):
        for form in ("plain", "mhc"):
            sweep(f"model.residual = {form}", IDLE)
            finish_runs()
            shutil.move("out", f"{key}/{form}")
            change_byte(file, at)
        sweep("model.residual = hc", IDLE)
        finish_runs()
        braid("report", key, "out")
        assert [row[0] for row in section("Residual forms", "report.html")["table"][1:]] == ["out"]
        shutil.rmtree("out")

    for form, file in (("plain", "text.txt"), ("mhc", "other-text.txt"), ("hc", "text.txt")):
        fake_run(f"loose/{form}", model_residual=form, data_train="text.txt")
        shutil.copy(file, f"loose/{form}/text.txt")
    braid("report", "loose")
    _, row = section("Residual forms", "loose/report.html")["table"]
    assert row[0].endswith(", hc")


def test_inputs_without_measure_are_refused(tmp):
    def numbered(count, pattern):
        return "".join(pattern.format(number) for number in range(1, count))

    Path("base.ini").write_text(BASE)
    seeds = "train.seed = 0" + numbered(1000, ", {}") + "\n"
    for text, error in (
        ("train.seed = 0" + numbered(110000, ", {}"), "more than 100000 runs"),
        ("train.seed = 0" + numbered(60000, ", {}") + "\nranks = 1, 2", "more than 100000 runs"),
        (seeds + numbered(60000, "[point {}]\n"), "more than 100000 runs"),
        (numbered(1000, "slurm.a{} = 1\n"), "more than 300 keys"),
        (seeds + f"run.dump = {'a' * 300000}", "more than 200 MB"),
    ):
        assert error in sweep(text, "--dry-run", status=2)

    fake_run("run")
    os.mkdir("out")
    for text in ("[" * 30_000_000, '{"rows": [[' + "0," * 15_000_000):
        Path("out/sweep.json").write_text(text)
        assert "is not as a sweep wrote it" in braid("report", "out", status=2)
        Path("run/metrics.jsonl").write_text(text)
        braid("report", "run")
        assert "a line of more than 1 MiB" in section("Runs", "run/report.html")["notes"][1]


runs.run_tests(globals())
