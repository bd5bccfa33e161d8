"""What an earlier release stored still opens, whole.

Each archive holds what that release wrote when it ran `tiny.yaml` on `phantoms/` and predicted `scan.png`.
Where that used bfloat16, `RELEASE-float32.json` has the same release's probabilities on a CPU without it.
"""

import json
import tarfile
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import oncoflow as api
from oncoflow.audit.verify import Verification
from oncoflow.bundle.graph import has_bfloat16
from oncoflow.store import open_store
from oncoflow.upkeep.importing import import_version
from tests.support import encoded, oncoflow, read_csv, write_files

pytestmark = pytest.mark.slow

ARCHIVES = sorted(Path(__file__).parent.glob("*.tar.xz"))


@pytest.fixture(params=ARCHIVES, ids=lambda path: path.name)
def old(request, tmp_path_factory):
    with tarfile.open(request.param) as archive:
        archive.extractall(folder := tmp_path_factory.mktemp("released"), filter="data")
    float32 = request.param.with_name(request.param.name.replace(".tar.xz", "-float32.json"))
    if float32.exists() and not has_bfloat16():
        answer = json.loads((folder / "answer.json").read_text()) | {"probabilities": json.loads(float32.read_text())}
        (folder / "answer.json").write_text(json.dumps(answer))
    return folder


def command(old, *arguments):
    return oncoflow(*arguments, "--store", "store", cwd=old).stdout


def test_its_champion_gives_the_same_prediction_and_its_log_goes_on(old):
    then, now = (
        json.loads((old / "answer.json").read_text()),
        json.loads(command(old, "predict", "tiny", "scan.png", "--json")),
    )
    assert now["probabilities"] == pytest.approx(then["probabilities"], abs=1e-4)
    assert (now["status"], now["model_version"]) == (then["status"], then["model_version"])
    for prediction in (then, now):
        assert "tiny@1" in command(old, "trace", prediction["id"], "--image", "scan.png", "--out", prediction["id"])
    command(old, "verify")


def test_its_networks_are_explained(old):
    command(old, "explain", "tiny", "scan.png", "--method", "attention", "--out", "maps")
    assert np.load(old / "maps/scan.npy").max() > 0.5


def test_its_training_images_are_known_again_as_jpeg(old):
    splits = {row["path"]: row["split"] for row in read_csv(old / "images.csv")}
    write_files(old / "jpeg", {path: encoded(Image.open(old / "phantoms" / path), "JPEG") for path in splits})
    output = command(old, "evaluate", "tiny", "tiny.yaml", "--data", "jpeg", "--out", "external")
    assert "held-out images" in output
    assert {splits[row["path"]] for row in read_csv(old / "external/predictions.csv")} == {"test"}


def test_its_split_holds_when_half_the_images_are_gone(old):
    splits = {row["path"]: row["split"] for row in read_csv(old / "images.csv")}
    for path in list(splits)[::2]:
        (old / "phantoms" / path).unlink()
    command(old, "inspect", "tiny.yaml", "--data", "phantoms", "--out", "again")
    again = {row["path"]: row["split"] for row in read_csv(old / "again/images.csv")}
    assert len(again) == len(splits) // 2
    assert again.items() <= splits.items()


def test_its_runs_are_listed_and_its_log_is_packed(old):
    (run,) = json.loads(command(old, "runs", "--json"))
    assert (run["model"], run["decision"]["outcome"]) == ("tiny@1", "promoted")
    command(old, "runs", run["id"], "--out", "report")
    assert "tiny@1 is in use" in (old / "report/report.html").read_text()
    answer = json.loads((old / "answer.json").read_text())
    assert "entries of the prediction log into 1 pack" in command(old, "gc")
    command(old, "diagnosis", answer["id"], "benign")
    assert "On 1 images with a diagnosis" in command(old, "monitor", "tiny")
    assert "All is as it was written" in command(old, "verify")


def test_its_model_moves_without_its_training_hashes(old):
    command(old, "export", "tiny", "tiny.zip")
    assert next(old.glob("store/bundles/*/seen.txt")).read_bytes()[:16] not in (old / "tiny.zip").read_bytes()
    assert b"/tmp/phantoms" not in (old / "tiny.zip").read_bytes()
    store = open_store(str(old / "other"))
    import_version(store, old / "tiny.zip")
    prediction = api.load_model("tiny", store.address).predict(old / "scan.png")
    expected = json.loads((old / "answer.json").read_text())["probabilities"]
    assert (prediction.probabilities, Verification(store).findings) == (pytest.approx(expected, abs=1e-4), [])


def test_an_image_is_erased_from_it(old):
    paths = {row["split"]: row["path"] for row in read_csv(old / "images.csv")}.values()
    images = (f"--image=phantoms/{path}" for path in paths)
    assert "tiny@1 (in use)" in command(old, "erase", *images, "--reason", "Request 1")
    contents = [file.read_bytes() for file in (old / "store").rglob("*") if file.is_file()]
    for path in paths:
        assert not any(path.encode() in data or data == (old / "phantoms" / path).read_bytes() for data in contents)
    assert "Erased on request" in command(old, "verify")
