import json
import shutil

import numpy as np
from conftest import ROOT
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator


def test_its_reader_sees_each_step_once_while_the_run_goes_on(braid, tmp_path):
    golden = ROOT / "tests/data/golden/mhc"
    train = ["train", golden / "run.ini", f"--run.dir={tmp_path}", "--run.tensorboard=yes"]
    train += [f"--data.valid={golden / 'tokens.bin'}", "--checkpoint.every=3"]
    braid(*train, "--train.stop_after=5")
    events = EventAccumulator(str(tmp_path / "tensorboard")).Reload()
    assert len(events.Scalars("loss")) == 5

    shutil.move(tmp_path / "checkpoints/step-00000005.h5", tmp_path)  # As if it had crashed.
    braid(*train, ranks=2)
    lines = [json.loads(line) for line in (tmp_path / "metrics.jsonl").read_text().splitlines()]
    for reader in (events, EventAccumulator(str(tmp_path / "tensorboard"))):
        for name in ("loss", "valid_loss", "lr"):
            logged = [(line["step"], np.float32(line[name])) for line in lines if name in line]
            assert [(event.step, event.value) for event in reader.Reload().Scalars(name)] == logged
    largest = np.float32(max(lines[-1]["mhc"]["identity_distance"]))
    assert events.Scalars("mhc/identity_distance_max")[-1].value == largest
