"""`evaluate` and `recalibrate`: a finished model on data that may or may not be new to it."""

import json
import shutil
from datetime import UTC, datetime

import numpy as np
import pytest
from PIL import Image, ImageOps

from oncoflow.artifacts.evaluation import read_evaluation
from oncoflow.audit.trace import trace
from oncoflow.bundle.model import BundleModel
from oncoflow.data.sources.phantoms import write_phantoms
from oncoflow.evaluation.robustness import RobustnessScores, summarise_outcomes
from oncoflow.evaluation.scoring import score_rows
from oncoflow.registry import Decision, Registry
from oncoflow.registry import registry as registry_module
from oncoflow.steps.external import evaluate_external, unseen_rows
from oncoflow.steps.recalibration import recalibrate
from oncoflow.store import open_store
from tests.server import serving
from tests.support import encoded, oncoflow, read_csv, study_for, wait_for, write_files

QUICK = ["--set", "explanations.methods=[]", "--set", "evaluation.robustness.sample=0"]


@pytest.fixture
def own_store(run, tmp_path):
    return shutil.copytree(run.store, tmp_path / "store", ignore=shutil.ignore_patterns("work"))


@pytest.fixture(scope="module")
def site(run, tmp_path_factory):
    write_phantoms(folder := tmp_path_factory.mktemp("site"), 70, seed=2)
    shutil.copytree(run.data / "normal", folder / "normal", dirs_exist_ok=True)
    return folder


def test_training_images_are_known_again_however_they_were_saved(run, own_store, tmp_path):
    splits = {row["path"]: row["split"] for row in read_csv(run.out / "images.csv") if row["split"] != "excluded"}
    changes = [
        lambda image: image,
        ImageOps.mirror,
        lambda image: ImageOps.crop(image, 10),
        lambda image: ImageOps.scale(image, 0.7),
    ]
    near_duplicates = {
        path: encoded(changes[n % 4](Image.open(run.data / path)), "JPEG") for n, path in enumerate(splits)
    }
    common = [run.study, "--data", write_files(tmp_path / "data", near_duplicates), "--store", own_store, *QUICK]
    assert "On 28 held-out images" in oncoflow("evaluate", run.model, *common, "--out", tmp_path / "out").stdout
    assert {splits[row["path"]] for row in read_csv(tmp_path / "out/predictions.csv")} == {"test"}
    oncoflow("inspect", *common, "--out", tmp_path / "split")
    assert {row["path"]: row["split"] for row in read_csv(tmp_path / "split/images.csv")} == splits


def test_without_the_store_that_trained_it_nothing_is_called_held_out(run, site, tmp_path):
    options = ["--data", site, "--out", tmp_path / "out", "--store", tmp_path / "other", *QUICK]
    stdout = oncoflow("evaluate", run.model, run.study, *options).stdout
    assert "images that the model may have been trained on" in stdout
    assert "held-out" not in stdout + (tmp_path / "out/report.html").read_text()
    assert json.loads((tmp_path / "out/metrics.json").read_text())["held_out"] is False


def test_a_bundle_holds_nothing_that_confirms_an_image(run):
    rows = json.loads(next(run.store.glob("evaluations/*/cohort.json")).read_text())["images"]
    content = b"".join(path.read_bytes() for path in run.model.rglob("*") if path.is_file())
    assert not any(name[:16].encode() in content for row in rows[:5] for name in (row["stored"], *row["group_keys"]))


def test_a_recalibration_is_gated_and_a_running_server_follows_it(run, site, own_store, tmp_path):
    options = ["--data", site, "--store", own_store, "--out", tmp_path / "out", *QUICK]
    stdout = oncoflow("recalibrate", "small", *options).stdout
    assert "sensitivity" in stdout
    assert Registry(open_store(str(own_store)), "small").decisions()[-1].outcome in ("passed", "held")
    assert "was trained on this image" in (tmp_path / "out/left-out.csv").read_text()
    assert "The data that trained its weights" in (tmp_path / "out/model-card.md").read_text()
    old, new = (json.loads((folder / "bundle.json").read_text()) for folder in (run.model, tmp_path / "out/model"))
    assert old["calibration"] != new["calibration"]
    assert old["files"] == new["files"]
    assert str(site) not in "".join(path.read_text() for path in own_store.glob("models/small/*/*"))

    with serving("small", tmp_path / "log", ONCOFLOW_STORE=str(own_store)) as server:

        def served_version(verb="predict"):
            reply = server.post(verb, content=run.image().read_bytes()).raise_for_status().json()
            return next(iter(reply.values()))[0]["model_version"]

        first = served_version()
        oncoflow("promote", "small@2", "--reason", "Our case mix", "--by", "tester", "--store", own_store)
        assert first != served_version() == served_version("explain")
        oncoflow("rollback", "small", "--reason", "Back", "--store", own_store)
        assert served_version() == first
        assert wait_for(lambda: server.client.get("/metrics").text.count("oncoflow_model{") == 1)
    assert "promoted by tester: Our case mix" in oncoflow("models", "--store", own_store).stdout


def test_a_recalibration_reuses_the_scores_of_an_evaluation(run, site, own_store, monkeypatch):
    store, model = open_store(str(own_store)), BundleModel(run.model)
    study = study_for(site, "explanations.methods=[]", name=str(run.study))
    evaluate_external(model, study, store)
    with monkeypatch.context() as patch:
        patch.setattr(model, "assess", None)
        version, _ = recalibrate(model, study, store)
    recalibrated, rows = BundleModel(store.folder(f"bundles/{version.digest}")), unseen_rows(model, study, store).rows
    robustness = RobustnessScores(rows, study)
    score_rows(recalibrated, list(filter(robustness.needs, rows)), store, robustness=robustness)
    assert read_evaluation(store.folder(version.evaluation)).robustness == summarise_outcomes(robustness.outcomes) != {}


def test_recalibration_does_not_launder_a_rejected_model(run, site, own_store, tmp_path):
    registry = Registry(open_store(str(own_store)), "small")
    registry.decide(
        Decision(outcome="rejected", version=1, digest=registry.find("1").digest, by="tester", reason="No.")
    )
    stdout = oncoflow("recalibrate", "small@1", "--data", site, "--store", own_store, *QUICK).stdout
    assert "small@2 was rejected. It is a recalibration of small@1" in stdout
    assert "gate rejected" in oncoflow("promote", "small@2", "--reason", "x", "--store", own_store, check=False).stderr
    assert "The gate rejected small@2" in oncoflow("predict", "small@2", run.image(), "--store", own_store).stderr
    options = ["--data", run.data, "--store", own_store, "--out", tmp_path / "out", *QUICK]
    assert "The gate rejected small@2" in oncoflow("evaluate", "small@2", run.study, *options).stderr


def test_a_recalibration_below_the_studys_minimum_metrics_is_rejected(site, own_store, tmp_path):
    swapped = ["--set", "data.labels.benign=malignant", "--set", "data.labels.malignant=benign"]
    lowered = ["--set", "gate.floors={accuracy: 0, balanced_accuracy: 0, sensitivity: 0}"]
    write_phantoms(tmp_path / "site", 70, seed=3)
    stdout = oncoflow(
        "recalibrate", "small", "--data", tmp_path / "site", "--store", own_store, *swapped, *lowered, *QUICK
    ).stdout
    assert "small@2 was rejected. Its accuracy is" in stdout


def test_a_clock_set_back_does_not_change_a_trace(run, own_store, monkeypatch):
    def predicted():
        return json.loads(oncoflow("predict", "small@1", run.image(), "--json", "--store", own_store).stdout)["id"]

    class SetBack(datetime):
        @classmethod
        def now(cls, tz=None):
            return datetime(2001, 1, 1, tzinfo=UTC)

    earlier, registry = predicted(), Registry(store := open_store(str(own_store)), "small")
    monkeypatch.setattr(registry_module, "datetime", SetBack)
    registry.revert(registry.promotion(), "Withdrawn.")
    assert trace(store, earlier).champion_decision.outcome == "promoted"
    assert trace(store, predicted()).champion_decision is None


def test_a_sites_usual_refusals_are_in_its_drift_reference(site, own_store, tmp_path):
    data = shutil.copytree(site, tmp_path / "site")
    for period in range(8, 14):
        rows, columns = np.indices((128, 128))
        stripes = 127 + 120 * np.sin(rows / period * 3) * np.sin(columns / period)
        write_files(data, {f"benign/pattern{period}.png": encoded(stripes.astype(np.uint8))})
    oncoflow("recalibrate", "small", "--data", data, "--store", own_store, "--out", tmp_path / "out", *QUICK)
    refused = sum(row["status"] == "refused" for row in read_csv(tmp_path / "out/predictions.csv"))
    reference = json.loads((tmp_path / "out/model/bundle.json").read_text())["reference"]
    assert reference["statuses"]["refused"] == refused > 0
