"""Opens reports in headless Chromium."""

import csv
import json
import shutil
import time
from xml.etree import ElementTree

import pytest
from conftest import ROOT
from selenium import webdriver
from selenium.webdriver.common.by import By
from selenium.webdriver.support.select import Select
from selenium.webdriver.support.wait import WebDriverWait

NAME = '<b>"=1+1'
SWEEP = f"""[sweep]
base = {ROOT / "configs/quickstart.ini"}
model.residual = plain, mhc
model.layers = 1
train.seed = 1, 2
train.steps = 6
train.eval_every = 3
train.eval_tokens = 64
[point {NAME}]
model.hidden = 8
ranks = 1, 2
[point =</script><!--]
model.hidden = 16
"""


@pytest.fixture(scope="module")
def sweep(braid, tmp_path_factory):
    folder = tmp_path_factory.mktemp("sweep")
    (folder / "sweep.ini").write_text(SWEEP)
    braid("sweep", folder / "sweep.ini", "--dir", folder)
    return folder


@pytest.fixture
def browser(tmp_path):
    options = webdriver.ChromeOptions()
    options.binary_location = "/usr/bin/chromium"
    for flag in ("headless=new", "no-sandbox", "window-size=1280,900", "no-proxy-server"):
        options.add_argument(f"--{flag}")
    options.add_argument(
        "--host-resolver-rules=MAP * ~NOTFOUND"
    )  # Also for Chromium's own errands.
    options.add_experimental_option("prefs", {"download.default_directory": str(tmp_path)})
    options.set_capability("goog:loggingPrefs", {"browser": "ALL", "performance": "ALL"})
    with webdriver.Chrome(options, webdriver.ChromeService("/usr/bin/chromedriver")) as driver:
        yield driver
        assert driver.get_log("browser") == []


def figure_of(browser, title):
    figure = browser.find_element(By.CSS_SELECTOR, f'figure:has(svg[aria-label="{title}"])')
    browser.execute_script("arguments[0].scrollIntoView()", figure)
    return figure


def section_of(browser, title):
    return browser.find_element(By.XPATH, f"//section[h2='{title}']")


def saved(figure, folder, kind):
    figure.find_element(By.XPATH, f".//button[text()='Save {kind.upper()}']").click()
    deadline = time.monotonic() + 60
    while not (files := [file for file in folder.glob(f"*.{kind}") if file.stat().st_size]):
        assert time.monotonic() < deadline
        time.sleep(0.05)
    return files[0]


def test_it_works_offline_and_shows_names_as_text(browser, sweep):
    page = (sweep / "report.html").as_uri()
    browser.get(page)
    events = [json.loads(entry["message"])["message"] for entry in browser.get_log("performance")]
    asked = [e["params"] for e in events if e["method"] == "Network.requestWillBeSent"]
    assert {a["request"]["url"] for a in asked if a["documentURL"] == page} <= {page, "data:,"}
    assert asked

    assert len(browser.find_elements(By.TAG_NAME, "h2")) == 11
    charts = browser.find_elements(By.CSS_SELECTOR, "figure svg[role=img]")
    assert len(charts) == 14
    for chart in charts:
        assert chart.find_elements(By.CSS_SELECTOR, ".data *")
        assert "NaN" not in chart.get_attribute("outerHTML")
    assert not browser.find_elements(By.TAG_NAME, "b")
    assert (
        section_of(browser, "Runs").find_element(By.TAG_NAME, "td").text
        == f"{NAME}, plain, ranks=1, seed=1"
    )
    assert "Two seeds are too few" in browser.find_element(By.ID, "findings").text
    assert "braid sweep " in section_of(browser, "What was trained").text

    with (sweep / "results.csv").open(newline="") as file:
        losses = [float(row["valid_loss"]) for row in csv.DictReader(file) if row["ranks"] == "1"]
    mean = (losses[2] + losses[3] - losses[0] - losses[1]) / 2
    first = section_of(browser, "Residual forms").find_elements(By.TAG_NAME, "tr")[1].text
    assert f"{mean:+.3g}" in first and "too few" in first


def test_a_chart_gives_its_values(browser, sweep, tmp_path):
    browser.get((sweep / "report.html").as_uri())
    figure = figure_of(browser, "Validation loss against steps")
    dot = figure.find_element(By.CSS_SELECTOR, ".data circle")
    webdriver.ActionChains(browser).move_to_element(dot).perform()
    assert "Steps: 3\nValidation loss (nats): 5." in browser.find_element(By.ID, "tip").text

    texts = [node.text for node in ElementTree.parse(saved(figure, tmp_path, "svg")).iter()]
    assert {NAME, "mhc", "Steps"} <= set(texts)
    with saved(figure, tmp_path, "csv").open(newline="") as file:
        rows = list(csv.reader(file))
    with (sweep / "results.csv").open(newline="") as file:
        mean = sum(float(row["valid_loss"]) for row in list(csv.DictReader(file))[-2:]) / 2
    assert rows[-1][:2] == ["'=</script><!--, mhc", "6"] and float(rows[-1][2]) == pytest.approx(
        mean
    )

    def lines():
        return len(figure.find_elements(By.CSS_SELECTOR, ".data polyline"))

    assert lines() == len(figure.find_elements(By.CSS_SELECTOR, ".data polygon")) == 6
    figure.find_element(By.CSS_SELECTOR, ".legend text").click()
    assert lines() == 3
    Select(browser.find_element(By.CSS_SELECTOR, "select[aria-label=ranks]")).select_by_value("1")
    assert lines() == 2
    for menu, entry in zip(
        figure.find_elements(By.TAG_NAME, "select"), ("Training loss", "against FLOPs")
    ):
        Select(menu).select_by_value(entry)
    assert figure == figure_of(browser, "Training loss against FLOPs") and lines() == 2


def test_runs_that_are_still_going_or_old(braid, browser, tmp_path):
    run = tmp_path / NAME
    braid("train", ROOT / "tests/data/golden/mhc/run.ini", f"--run.dir={run}", "--train.steps=1")
    status = run / "status.json"
    status.write_text(status.read_text().replace("finished", "running"))
    with (run / "metrics.jsonl").open("a") as file:
        file.write('{"step":2,"lo')
    braid("report", run, ROOT / "tests/data/format-1", "--output", tmp_path / "page.html")
    browser.get((tmp_path / "page.html").as_uri())
    assert (
        section_of(browser, "Runs")
        .find_elements(By.TAG_NAME, "tr")[1]
        .text.startswith(f"{NAME} running 1 of 1")
    )
    assert "\nrun\n" in figure_of(browser, "Training loss against steps").text


def test_a_long_table_is_made_when_it_is_opened(braid, browser, tmp_path):
    for number in range(120):
        shutil.copytree(ROOT / "tests/data/format-1/run", tmp_path / f"runs/{number}")
    braid("report", tmp_path / "runs")
    browser.get((tmp_path / "runs/report.html").as_uri())
    figure = figure_of(browser, "Training loss against steps")
    assert len(figure.find_elements(By.CSS_SELECTOR, ".data polyline")) == 100
    runs = section_of(browser, "Runs")
    assert "draw 100 of the 120" in runs.text and not runs.find_elements(By.TAG_NAME, "tr")
    runs.find_element(By.TAG_NAME, "summary").click()
    WebDriverWait(browser, 60).until(lambda _: len(runs.find_elements(By.TAG_NAME, "tr")) == 121)
