import json
import shutil
import subprocess
import sys

import numpy as np
import pytest
from scipy.special import expit, logit, softmax
from scipy.stats import norm

from oncoflow.artifacts.table import Row
from oncoflow.bundle.calibration import build_reference, fit_calibration, fit_thresholds, rule_out_threshold
from oncoflow.bundle.manifest import Calibration, read_bundle
from oncoflow.bundle.model import BundleModel
from oncoflow.bundle.prediction import calibrated_probabilities, decide_status
from oncoflow.errors import OncoflowError
from oncoflow.steps.recalibration import preserve_sensitivity
from oncoflow.study.schema import StatusSettings
from tests.support import phantom

RNG = np.random.default_rng(0)


def sample_logits_and_labels(count):
    logits = 2 * RNG.standard_normal((count, 3))
    return logits, (softmax(logits, axis=1).cumsum(1) < RNG.random((count, 1))).sum(1)


def test_a_missed_cancer_is_judged_by_a_threshold_that_its_own_patient_did_not_set(run):
    manifest = read_bundle(run.model)[0].model_copy(update={"calibration": Calibration(temperature=1, bias=[0] * 3)})
    manifest.thresholds.cancer_probability = 0.01
    logits = np.log([[0.05, 0.9, 0.05]] * 30 + [[0.97, 0.02, 0.01], [0.1, 0.8, 0.1]])
    rows = [Row(path="", label="malignant" if n < 31 else "benign", group=str(n)) for n in range(32)]
    counts = build_reference(manifest, logits, [{"novelty": 1}] * 32, rows).cancer_counts
    assert dict(counts) == {"cancers": 31, "missed": 1, "ruled_out": 1, "others": 1, "false_alarms": 1}


def test_calibration_undoes_overconfidence_and_a_shifted_prior():
    logits, labels = sample_logits_and_labels(5000)
    distorted = 3 * (logits + np.array([0, 1, 0]))
    assert (
        np.abs(calibrated_probabilities(distorted, fit_calibration(distorted, labels)) - softmax(logits, axis=1)).mean()
        < 0.015
    )


def test_calibration_stays_finite_on_separable_rows_that_lack_a_class():
    fitted = fit_calibration(np.array([[5.0, 0, 0], [0, 5, 0]]), np.array([0, 1]))
    assert calibrated_probabilities(np.array([0, 0, 5.0]), fitted).argmax() == 2


def test_the_threshold_meets_its_target_on_new_cancers():
    identity, missed = Calibration(temperature=1, bias=[0, 0, 0]), []
    for _ in range(100):
        limit = fit_thresholds(
            *sample_logits_and_labels(300), np.arange(300), identity, [1], StatusSettings(sensitivity=0.9), 2
        ).cancer_probability
        logits, labels = sample_logits_and_labels(300)
        missed.append((softmax(logits, axis=1)[labels == 1, 1] < limit).mean())
    assert 0.08 < np.mean(missed) < 0.105


@pytest.mark.parametrize(("patients", "images"), [(5, 1), (10, 1), (10, 12), (20, 12), (60, 12)])
@pytest.mark.slow
def test_the_threshold_holds_for_few_patients_and_for_many_images_of_each(patients, images):
    rng, missed = np.random.default_rng(0), []
    for _ in range(4000):
        groups = np.repeat(np.arange(patients), rng.integers(1, images + 1, patients))
        log_odds = 0.95 * rng.normal(size=patients)[groups] + np.sqrt(1 - 0.95**2) * rng.normal(size=len(groups))
        missed.append(norm.cdf(logit(rule_out_threshold(expit(log_odds), groups, 0.95))))
    assert 0.01 < np.mean(missed) < 0.055  # The simulation's own error is about 0.002.


def test_recalibration_to_a_site_where_cancer_is_rare_finds_as_many_cancers():
    rng, labels = np.random.default_rng(0), (np.arange(1000) < 50).astype(int)
    logits = np.stack([np.zeros(1000), rng.normal(1.5 * labels - 1.1)], axis=1)
    old, new = Calibration(temperature=1, bias=[0, 0]), fit_calibration(logits, labels)
    held = preserve_sensitivity(new, old, logits[:50], np.array([False, True]), 0.95)
    before, fitted, after = (
        calibrated_probabilities(logits[:50], calibration).argmax(1).mean() for calibration in (old, new, held)
    )
    assert fitted < before / 2
    assert after == before


@pytest.mark.parametrize(
    ("chances", "novelty", "status"),
    [
        ([0.9, 0.05, 0.05], 1, "ok"),
        ([0.1, 0.85, 0.05], 1, "ok"),
        ([0.85, 0.15, 0], 1, "uncertain"),
        ([0.5, 0.02, 0.48], 1, "uncertain"),
        ([0.9, 0.05, 0.05], 9, "refused"),
        ([np.nan] * 3, np.nan, "refused"),
    ],
)
def test_statuses(run, chances, novelty, status):
    manifest, _ = read_bundle(run.model)
    manifest.thresholds.cancer_probability = 0.1
    assert decide_status(np.array(chances), novelty, "", manifest)[0] == status


@pytest.mark.parametrize(
    ("pixels", "reason"),
    [
        (np.zeros((200, 200), np.uint8), "blank"),
        (np.full((200, 200, 3), (200, 30, 90), np.uint8), "blank"),
        (RNG.integers(0, 256, (900, 700), np.uint8), "noise"),
        (RNG.normal(128, 20, (200, 200, 3)).astype(np.uint8), "noise"),
        (phantom()[:20], "too small"),
        (
            (np.indices((200, 200)) // 20).sum(0).astype(np.uint8) % 2 * 255,
            "does not look like the breast ultrasound phantoms",
        ),
    ],
    ids=["black", "plain", "uniform noise", "colour noise", "strip", "chequers"],
)
def test_refusals_have_a_reason_and_no_label(run, pixels, reason):
    model = BundleModel(run.model)
    prediction = model.prediction(model.assess(pixels))
    assert (prediction.status, prediction.label, prediction.probabilities) == ("refused", None, None)
    assert reason in prediction.reason


def test_a_changed_byte_is_noticed(run, tmp_path):
    copy = shutil.copytree(run.model, tmp_path / "model")
    with (copy / "head/graph.bin").open("r+b") as file:
        file.write(b"\x01\x02")
    with pytest.raises(OncoflowError, match=r"graph.bin is missing or has changed"):
        BundleModel(copy)


def test_a_later_format_asks_for_an_upgrade(tmp_path):
    (tmp_path / "bundle.json").write_text(json.dumps({"format": 99}))
    with pytest.raises(OncoflowError, match="Upgrade oncoflow"):
        BundleModel(tmp_path)


def test_predicting_imports_neither_torch_nor_kfp(run):
    script = (
        "import sys, pathlib, numpy, oncoflow.serving.predictor, oncoflow.serving.local;"
        "from oncoflow.bundle.model import BundleModel;"
        "BundleModel(pathlib.Path(sys.argv[1])).assess(numpy.zeros((64, 64), 'u1'));"
        "print(sorted({'torch', 'timm', 'kfp', 'sklearn'} & set(sys.modules)))"
    )
    assert subprocess.check_output([sys.executable, "-c", script, run.model], text=True).strip() == "[]"
