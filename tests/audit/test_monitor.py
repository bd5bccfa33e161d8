import json
import subprocess
from pathlib import Path

import httpx
import numpy as np
import pytest
import yaml

from oncoflow.bundle.prediction import Prediction
from oncoflow.bundle.reference import Reference
from oncoflow.monitoring.drift import drift
from tests.server import TOKEN, serving
from tests.support import encoded, free_port, is_listening, oncoflow, phantom, program, wait_for, write_files

LABELS = ["benign", "malignant", "normal", "benign"] * 10
RULES = Path(__file__).parents[2] / "manifests/monitoring/alerts.yaml"


def traffic(rng, count, novelty=1, brightness=0.4, mix=(0.55, 0.3, 0.15), statuses=(0.75, 0.245, 0.005)):
    return [
        Prediction(
            status=(status := rng.choice(["ok", "uncertain", "refused"], p=statuses)),
            label=None if status == "refused" else rng.choice(LABELS[:3], p=mix),
            reason="",
            model_version="",
            signals={
                "novelty": novelty * rng.lognormal(0, 0.15),
                "brightness": rng.normal(brightness, 0.05),
                "contrast": 0.2,
            },
        )
        for _ in range(count)
    ]


def alerts(rng, count=100, **changes):
    usual = traffic(rng, 500)
    reference = Reference.of(*([getattr(record, name) for record in usual] for name in ("status", "label", "signals")))
    return {name for name, check in drift(traffic(rng, count, **changes), reference).items() if check.alert}


@pytest.mark.slow
def test_usual_traffic_seldom_alerts_in_small_windows_or_large():
    rng = np.random.default_rng(0)
    assert sum(bool(alerts(rng)) for _ in range(100)) <= 3
    assert alerts(rng, 3000, brightness=0.41) == alerts(rng, 29, novelty=9) == set()


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({"novelty": 1.2}, {"novelty"}),
        ({"novelty": 0.8}, set()),
        ({"brightness": 0.33}, {"brightness"}),
        ({"brightness": 0.47}, {"brightness"}),
        ({"mix": (0.2, 0.65, 0.15)}, {"class_mix"}),
        ({"statuses": (0.45, 0.55, 0)}, {"uncertain"}),
        ({"statuses": (0.6, 0.25, 0.15)}, {"refused"}),
    ],
)
def test_each_kind_of_change_alerts_alone(changes, expected):
    assert alerts(np.random.default_rng(1), **changes) == expected


def predicted(store, folder, gain):
    files = {
        f"{index}.png": encoded((phantom(index, label) * gain).astype(np.uint8)) for index, label in enumerate(LABELS)
    }
    paths = [write_files(folder, files) / name for name in files]
    return [
        json.loads(line)
        for line in oncoflow("predict", "small", *paths, "--json", "--store", store).stdout.splitlines()
    ]


def test_real_accuracy_from_a_sheet_as_people_save_it(copied, tmp_path):
    predictions = predicted(copied.address, tmp_path / "usual", 1)
    lines = [
        f"{prediction['id'].upper()};{prediction['label']};{label.title()}"
        for prediction, label in zip(predictions, LABELS, strict=True)
    ]
    (sheet := tmp_path / "truth.csv").write_text(
        "\n".join(["Biopsies", "", "Prediction ID;Label;Truth", *lines, lines[0]])
    )
    arguments = ["monitor", "small", "--store", copied.address, "--truth", sheet, "--out", tmp_path / "out"]
    assert "ALERT" not in oncoflow(*arguments).stdout
    metrics = json.loads((tmp_path / "out/metrics.json").read_text())
    right = [
        prediction["label"] == label
        for prediction, label in zip(predictions, LABELS, strict=True)
        if prediction["label"]
    ]
    assert (metrics["images"], metrics["truth"]["accuracy"]) == (40, pytest.approx(np.mean(right)))
    assert 'oncoflow_monitor_accuracy{name="small"}' in (tmp_path / "out/metrics.prom").read_text()
    sheet.write_text("\n".join(["id,truth", *(f"{prediction['id']},normal" for prediction in predictions)]))
    assert "ALERT  Real accuracy" in oncoflow(*arguments).stdout
    sheet.write_text(f"id,truth\n{predictions[0]['id']},cyst")
    assert "Row 2 of the truth sheet is none of the classes" in oncoflow(*arguments, check=False).stderr


def test_a_darker_scanner_fires_the_shipped_alert_in_prometheus(run, copied, tmp_path):
    predicted(copied.address, tmp_path / "dark", 0.6)
    assert (
        "ALERT  Brightness" in oncoflow("monitor", "small", "--store", copied.address, "--out", tmp_path / "out").stdout
    )
    assert "Alert: " in (tmp_path / "out/report.html").read_text()
    (tmp_path / "rules.yaml").write_text(yaml.safe_dump(yaml.safe_load(RULES.read_text())["spec"]))
    with serving(run.model, tmp_path / "log", ONCOFLOW_STORE=copied.address, ONCOFLOW_TOKEN=TOKEN) as server:
        job = {"job_name": "oncoflow", "authorization": {"credentials": TOKEN}}
        job["static_configs"] = [{"targets": [server.url.removeprefix("http://")]}]
        often = {"scrape_interval": "1s", "evaluation_interval": "1s"}
        settings = {"global": often, "rule_files": ["rules.yaml"], "scrape_configs": [job]}
        (tmp_path / "prometheus.yml").write_text(yaml.safe_dump(settings))
        command = [program("prometheus"), f"--web.listen-address=127.0.0.1:{(port := free_port())}"]

        def firing():
            reply = httpx.get(f"http://127.0.0.1:{port}/api/v1/alerts", trust_env=False)
            active_alerts = reply.json()["data"]["alerts"] if reply.is_success else []
            return {
                (a["labels"]["alertname"], a["labels"].get("check")) for a in active_alerts if a["state"] == "firing"
            }

        with subprocess.Popen(command, cwd=tmp_path, stderr=subprocess.DEVNULL) as prometheus:
            try:
                wait_for(lambda: is_listening(port))
                assert ("OncoflowDrift", "brightness") in wait_for(firing)
            finally:
                prometheus.kill()
