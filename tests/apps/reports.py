"""Makes up runs, and reads what a report says of them."""

import json
import re
from pathlib import Path


def report_in(page):
    return json.loads(re.search('"application/json">(.*?)</script>', Path(page).read_text())[1])


def section(title, page="out/report.html"):
    return next((s for s in report_in(page)["sections"] if s["title"] == title), None)


def fake_run(folder, ranks=1, speed=100, loss=5, **settings):
    """A finished run of two steps. `model_layers` stands for model.layers."""
    Path(folder).mkdir(parents=True, exist_ok=True)
    settings = {"data_train": "synthetic", "model_hidden": 8, "model_layers": 1} | settings
    lines = [f"{key.replace('_', '.', 1)} = {value}\n" for key, value in settings.items()]
    Path(folder, "config.ini").write_text("".join(lines))
    fake_results(folder, ranks, speed, loss)


def fake_results(folder, ranks=1, speed=100, loss=5):
    status = {"state": "finished", "peak_bytes": 1, "layout": {"ranks": ranks}}
    Path(folder, "status.json").write_text(json.dumps(status | {"data_fingerprint": "f"}))
    step = {"loss": loss, "valid_loss": loss, "tokens_per_s": speed, "step_seconds": 1}
    lines = [json.dumps(step | {"step": number}) + "\n" for number in (1, 2)]
    Path(folder, "metrics.jsonl").write_text("".join(lines))
