"""Two hospitals' screens, from the command line to a prediction, on a family that is quick to fit."""

import json
from types import SimpleNamespace

import numpy as np
import pytest

import oncoflow as api
from oncoflow.artifacts.evaluation import read_evaluation
from oncoflow.data.sources.phantoms import write_phantoms
from oncoflow.images.drawing import in_frame
from oncoflow.reports import pages
from tests.support import dicom, oncoflow, phantom, read_csv, region

pytestmark = pytest.mark.slow

STUDY = """
name: sites
classes: [benign, malignant, normal]
cancer: [malignant]
data:
  sources:
    north: {licence: CC0, public: true}
    south: {}
split: {folds: 3}
preprocess: {size: 64, grey: true, crop: scan, remove_marks: true}
candidates:
  forest: {family: hand-made, classifier: forest, trees: 30, features: [glcm, moments, hog]}
explanations: {methods: []}
gate: {floors: {balanced_accuracy: 0, sensitivity: 0}, max_changed: {frame: 0.1}}
"""
DATA = ["--data", "north=n", "--data", "south=s", "--store", "store"]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    root = tmp_path_factory.mktemp("sites")
    for seed, name in enumerate("ns"):
        write_phantoms(root / name, 35, seed)
    (root / "sites.yaml").write_text(STUDY)
    return root


def test_each_site_is_left_out_in_turn(folder):
    done = oncoflow("crossval", "sites.yaml", "--by", "site", *DATA, "--out", "by-site", cwd=folder)
    metrics, rows = (
        json.loads((folder / "by-site/metrics.json").read_text()),
        read_csv(folder / "by-site/predictions.csv"),
    )
    assert {(row["site"], row["split"]) for row in rows} == {("north", "site-north"), ("south", "site-south")}
    for site, subgroup in metrics["subgroups"]["site"].items():
        accuracy = np.mean([row["predicted"] == row["label"] for row in rows if row["site"] == site])
        assert (subgroup["images"], subgroup["figures"]["accuracy"]["value"]) == (35, pytest.approx(accuracy))
        assert subgroup["figures"]["calibration_error"]["interval"]
    assert "AUC at south" in done.stdout
    assert (
        metrics["robustness"]["frame"]["changed"]["value"] < 0.05 < metrics["robustness"]["mirror"]["changed"]["value"]
    )

    evaluation = read_evaluation(folder / "by-site")
    manifest = SimpleNamespace(thresholds=SimpleNamespace(sensitivity=0.9))
    target = pages._templates.get_template("phrases.txt").module.target
    for north, expected in ((0.1, "was met:"), (0.16, "was NOT met at 1 of 2 sites"), (0.3, "was NOT met:")):
        evaluation.cancers_missed_as_ok = north / 2
        for site, share in (("north", north), ("south", 0)):
            evaluation.subgroups["site"][site].figures["cancers_missed_as_ok"].value = share
        assert expected in target(evaluation, manifest)


def test_the_gate_limits_label_changes_and_a_dual_view_is_assessed_by_halves(folder):
    done = oncoflow("run", "sites.yaml", *DATA, "--set", "gate.max_changed.mirror=0", "--out", "run", cwd=folder)
    assert "was rejected. Its label changes with the mirror for" in done.stdout
    card = (folder / "run/model-card.md").read_text()
    assert "- north has the licence CC0" in card
    assert "| south |" in card

    halves = [phantom(seed, label)[:150, :180] for seed, label in enumerate(("normal", "malignant"))]
    with pytest.warns(UserWarning, match="rejected"):
        model = api.load_model("sites@1", store=folder / "store")
    alone = [model.predict(half) for half in halves]
    regions = [region(0, 0, 180, 150), region(180, 0, 360, 150)]
    dual = model.predict(dicom(np.hstack(halves), SequenceOfUltrasoundRegions=regions))
    assert [view.probabilities for view in dual.views] == [prediction.probabilities for prediction in alone]
    assert dual.probabilities in [view.probabilities for view in dual.views]
    assert "2 views" in dual.reason
    assert "views" not in alone[0].model_dump()
    assert model.predict(in_frame(halves[1], np.random.default_rng(0))).label == alone[1].label
