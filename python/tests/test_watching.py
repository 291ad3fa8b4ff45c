"""The status page in Chromium, and the metrics and event files in their own readers."""

import json
import os
import re
import shutil
import subprocess
import time
import urllib.request
from html.parser import HTMLParser
from pathlib import Path

import pytest
from prometheus_client.openmetrics.parser import text_string_to_metric_families
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import oarlock

NAME = "<img src=x onerror=document.title=1><script>document.title=1</script>&amp;"
QUIET = "gpu quic background-networking component-update sync".split()


class Page(HTMLParser):
    """The document that Chromium has built."""

    def __init__(self, html):
        super().__init__()
        self.tags, self.texts = [], []
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, text):
        self.texts.append(text)

    def charts(self):
        return [given["aria-label"] for _, given in self.tags if given.get("role") == "img"]


@pytest.fixture
def browse(run, tmp_path):
    """Screenshots go to the folder that OARLOCK_SCREENSHOTS names, or else are dropped."""
    chromium = shutil.which("chromium") or shutil.which("google-chrome")
    assert chromium, "these tests need Chromium on the PATH"

    def browse(url, name):
        picture = Path(os.environ.get("OARLOCK_SCREENSHOTS", tmp_path)).resolve() / f"{name}.png"
        flags = ["--headless", "--no-first-run", *(f"--disable-{what}" for what in QUIET)]
        flags += [f"--user-data-dir={tmp_path}/profile", *["--no-sandbox"] * (os.geteuid() == 0)]
        flags += ["--window-size=1200,1600", f"--screenshot={picture}", "--dump-dom"]
        page = Page(run(chromium, *flags, url).stdout)
        assert picture.stat().st_size > 20_000
        assert not {"script", "img"} & {tag for tag, _ in page.tags}
        assert [link["href"] for _, link in page.tags if {"href", "src"} & set(link)] == ["data:,"]
        return page

    return browse


@pytest.fixture
def address(command, job, tmp_path):
    """Of a cluster that is training, with the token `secret`."""
    shape = ["--server-num=2", "--trainer-num=2", "--status=127.0.0.1:0"]
    settings = ["--set=train.epochs=1000000", "--set=checkpoint.every_seconds=1"]
    with open(tmp_path / "stderr", "w") as log:
        environment = os.environ | {"OARLOCK_TOKEN": "secret"}
        launch = [command, "launch", *shape, job, *settings]
        process = subprocess.Popen(launch, cwd=tmp_path, stderr=log, env=environment)
    try:
        deadline = time.monotonic() + 100
        while (text := (tmp_path / "stderr").read_text()).count("progress:") < 4:
            assert time.monotonic() < deadline and process.poll() is None, text
            time.sleep(0.1)
        yield re.search("status at http://(.*)/", text)[1]
    finally:
        process.terminate()
        process.wait(100)


def test_a_running_job_shows_its_page_and_metrics(address, browse):
    page = browse(f"http://anyone:secret@{address}/", "status")
    assert page.charts() == ["Loss", "AUC", "Throughput, in examples/s"]
    assert {"server 1", "trainer 1", "lane 3", "Staleness", "Checkpoints"} <= set(page.texts)
    assert page.tags[-1] == ("p", {"id": "verdict"})

    headers = {"Authorization": "Bearer secret"}
    with urllib.request.urlopen(
        urllib.request.Request(f"http://{address}/metrics", None, headers)
    ) as answer:
        families = text_string_to_metric_families(answer.read().decode())
    samples = {family.name: family.samples[0] for family in families}
    assert samples["oarlock_process"].labels["role"] == "server"
    assert 0.5 < samples["oarlock_job_auc"].value < 1 and samples["oarlock_server_rows"].value > 0


def test_the_report_has_its_plots_and_keeps_names_as_text(job, browse, tmp_path):
    for file in (tmp_path / "train.csv", tmp_path / "test.csv"):
        file.write_text(file.read_text().replace("clicked", NAME, 1))
    output, data = tmp_path / "<b>run", {"label": NAME, "validation": 0.2}
    summary = oarlock.train(job, output=output, data=data, train={"epochs": 8})
    page = browse((output / "report.html").as_uri(), "report")
    assert page.charts()[3:] == [
        f"{plot} of {NAME}, on the test data" for plot in ("ROC", "Calibration")
    ]
    assert {NAME, f"Oarlock: {output}", f"{summary['test']['auc']:.4f}"} <= set(page.texts)

    # The area under the line that is drawn is the AUC.
    line = [given for tag, given in page.tags if tag == "polyline"][-2]["points"].split()
    xs, ys = zip(*(map(float, point.split(",")) for point in line), strict=True)
    pieces = zip(xs, xs[1:], ys, ys[1:], strict=False)
    area = sum((right - left) * ((low + high) / 2 - ys[0]) for left, right, low, high in pieces)
    assert area / (xs[-1] - xs[0]) / (ys[-1] - ys[0]) == pytest.approx(
        summary["test"]["auc"], abs=0.005
    )


def test_tensorboard_reads_the_metrics_of_a_resumed_job(job, tmp_path):
    for epochs in (2, 4):
        summary = oarlock.train(job, data={"validation": 0.2}, train={"epochs": epochs})
    events = EventAccumulator(str(tmp_path / "run/tensorboard")).Reload()
    lines = list(map(json.loads, (tmp_path / "run/metrics.jsonl").read_text().splitlines()))
    wanted = {
        "train/loss": [(line["steps"], line["loss"]) for line in lines if "loss" in line],
        "validation/auc": [
            (line["steps"], line["validation"]["auc"]) for line in lines if "validation" in line
        ],
    }
    for tag, points in wanted.items():
        assert len(points) >= 4
        assert [(event.step, pytest.approx(event.value)) for event in events.Scalars(tag)] == points
    assert events.Scalars("test/log_loss")[-1].value == pytest.approx(summary["test"]["log_loss"])


def test_a_run_with_no_job_file_adds_no_settings_to_a_comparison(command, run, job, tmp_path):
    for name, seed in [("a", 1), ("b", 2), ("script", 1)]:
        run(command, "train", job, f"--set=output={name}", f"--set=seed={seed}")
    (tmp_path / "script" / "job.toml").unlink()
    runs = json.loads(run(command, "compare", "script", "a", "b", "--json").stdout)
    assert [each["settings"] for each in runs] == [{"seed": None}, {"seed": 1}, {"seed": 2}]
