import json
import shutil
import socket
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from oncoflow.artifacts.csv_files import write_images
from oncoflow.artifacts.table import Row, Table
from oncoflow.data.sources.phantoms import write_phantoms
from tests.support import encoded, free_port, oncoflow, phantom, read_csv, write_files


def predict_json(*arguments, **options):
    return [json.loads(line) for line in oncoflow("predict", *arguments, "--json", **options).stdout.splitlines()]


def test_predict_gives_the_evaluated_predictions_under_every_name(run):
    rows = read_csv(run.out / "predictions.csv")
    predictions = predict_json("small", *(run.data / row["path"] for row in rows), "--store", run.store)
    for row, prediction in zip(rows, predictions, strict=True):
        assert prediction["status"] == row["status"]
        if row["status"] != "refused":
            assert prediction["probabilities"]["benign"] == pytest.approx(float(row["p_benign"]), abs=1e-5)
    for name in ("small@1", predictions[0]["model_version"], run.model):
        assert (
            predict_json(name, predictions[0]["file"], "--store", run.store)[0]["model_version"]
            == predictions[0]["model_version"]
        )


def test_one_broken_file_does_not_lose_the_others(run):
    done = oncoflow("predict", run.model, run.data / "benign/Jane Roe.png", run.image(), check=False)
    assert [line.split(".png")[1].split()[0] for line in done.stdout.splitlines()[1:3]] == ["refused", "ok"]
    assert "damaged" in done.stderr


def test_explain_writes_a_map_and_an_overlay_of_the_images_size(run, tmp_path):
    oncoflow("explain", run.model, run.image(), "--method", "gradcam", "--out", tmp_path)
    size, stem = Image.open(run.image()).size, run.image().stem
    assert Image.open(tmp_path / f"{stem}.png").size == size == np.load(tmp_path / f"{stem}.npy").shape[::-1]


BAD_INPUT = {
    "misspelt key": (["run", "demo", "--set", "tuning.trails=2"], "Did you mean trials?"),
    "two sources": (["inspect", "demo", "--data", "data/benign", "--data", "data"], "given more than once"),
    "unknown study": (["run", "bussi"], "one of: bone-xray"),
    "missing folder": (["run", "demo", "--data", "nowhere"], "There is no file or folder"),
    "empty class": (["inspect", "demo", "--data", "data"], "'normal' has no readable image"),
    "no weights": (
        ["run", "demo", "--set", "candidates.head.backbone=resnet18.none"],
        "Could not download the pretrained",
    ),
    "no model": (["explain", "absent", "a.png"], "has no model absent"),
    "clashing stems": (["explain", "demo", "a/x.png", "b/x.jpg"], "would be written to x.png"),
}


@pytest.mark.parametrize("case", BAD_INPUT)
def test_bad_input_gets_one_message_and_leaves_nothing(case, tmp_path):
    write_phantoms(tmp_path / "data", 30)
    shutil.rmtree(tmp_path / "data/normal")
    arguments, message = BAD_INPUT[case]
    no_hub = {"HF_ENDPOINT": f"http://127.0.0.1:{free_port()}", "HF_HUB_OFFLINE": "1"} if case == "no weights" else {}
    done = oncoflow(*arguments, "--out", "out", check=False, cwd=tmp_path, env=no_hub, fresh=bool(no_hub))
    assert message in done.stderr
    assert done.stderr.count("Error:") == 1
    assert [path.name for path in tmp_path.iterdir()] == ["data"]


def test_results_never_replace_the_users_own_files(run, tmp_path):
    write_files(tmp_path, {"model/thesis.txt": "mine"})
    assert "`oncoflow run` did not write" in oncoflow("run", "demo", "--out", tmp_path, check=False).stderr
    assert (
        "is an input of this command"
        in oncoflow("explain", run.model, run.image(), "--out", run.image().parent, check=False).stderr
    )


def test_a_busy_port(run):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert "is in use" in oncoflow("serve", run.model, "--port", taken.getsockname()[1], check=False).stderr


def test_file_names_stay_text(tmp_path):
    write_images(tmp_path, Table(rows=[Row(path="=1+1.png", label="-1", note="@note")]))
    assert read_csv(tmp_path / "images.csv")[0] == {
        "path": "./=1+1.png",
        "label": "-1",
        "group": "",
        "split": "",
        "note": "'@note",
    }
    write_phantoms(tmp_path / "data", 30)
    write_files(tmp_path, {"data/benign/<img onerror=x>.png": "broken"})
    oncoflow("inspect", "demo", "--data", tmp_path / "data", "--out", tmp_path / "out", "--store", tmp_path / "store")
    assert "&lt;img onerror=x&gt;.png" in (tmp_path / "out/report.html").read_text()


def test_the_installed_wheel_runs_outside_the_checkout(tmp_path):
    unwanted = shutil.ignore_patterns(".*", "build", "out", "tests", "*.egg-info")
    source = shutil.copytree(Path(__file__).parents[2], tmp_path / "source", ignore=unwanted)
    subprocess.run(
        [sys.executable, "-m", "pip", "install", "-q", "--no-deps", "--target", tmp_path / "site", source], check=True
    )
    installed = {"PYTHONPATH": str(tmp_path / "site")}
    oncoflow(
        "inspect", "demo", "--set", "data.phantoms=30", "--out", "out", "--store", "store", env=installed, cwd=tmp_path
    )
    assert len(read_csv(tmp_path / "out/images.csv")) == 30
    assert (tmp_path / "site/oncoflow/serving/page/page.js").is_file()
    folders = {path.parent.name for path in source.glob("oncoflow/*/__init__.py")}
    assert folders < {path.name for path in (tmp_path / "site/oncoflow").iterdir()}


def test_a_model_is_validated_in_another_studys_classes_and_beside_its_reader(run, tmp_path):
    labels = ["benign", "malignant", "normal"] * 6
    write_files(
        tmp_path / "site", {f"{index}.png": encoded(phantom(index, label)) for index, label in enumerate(labels)}
    )
    lines = [
        f"{index}.png,{'sick' if name == 'malignant' else 'well'},{1 + index % 2},{30 + 3 * index}"
        for index, name in enumerate(labels)
    ]
    (tmp_path / "site/labels.csv").write_text("\n".join(["file,label,grade,age", *lines]))
    (tmp_path / "site.yaml").write_text(
        "{name: site, classes: [well, sick], cancer: [sick], explanations: {methods: []},"
        " data: {source: site, layout: {sheets: [{extra: {grade: grade, age: age}}]}},"
        " evaluation: {subgroups: {age: [50]}, reader: {column: grade, scale: [1, 2], cancer_from: 2}}}"
    )
    arguments = ["evaluate", run.model, tmp_path / "site.yaml", "--out", tmp_path / "out"]
    assert "evaluation.model_classes" in oncoflow(*arguments, check=False).stderr
    oncoflow(*arguments, "--set", "evaluation.model_classes={benign: well, normal: well, malignant: sick}")
    alone = json.loads(oncoflow("predict", run.model, tmp_path / "site/0.png", "--json").stdout)["probabilities"]
    first = read_csv(tmp_path / "out/predictions.csv")[0]
    assert float(first["p_well"]) == pytest.approx(alone["benign"] + alone["normal"], abs=1e-6)
    metrics = json.loads((tmp_path / "out/metrics.json").read_text())
    assert metrics["reader"]["figures"]["reader/auc"]["value"] == 0.5
    assert [part["images"] for part in metrics["subgroups"]["age"].values()] == [7, 11]
    assert "Beside the reader" in (tmp_path / "out/report.html").read_text()
