import json
import shutil
import subprocess
import sys

import numpy as np
import pytest
from scipy.special import softmax

from oncoflow.bundle.answers import judge, probabilities
from oncoflow.bundle.calibration import fit_calibration, fit_thresholds
from oncoflow.bundle.manifest import Calibration, read_bundle
from oncoflow.bundle.model import Model
from oncoflow.errors import OncoflowError
from oncoflow.study.schema import Answers
from tests.support import phantom

RNG = np.random.default_rng(0)


def drawn(count):
    logits = 2 * RNG.standard_normal((count, 3))
    return logits, (softmax(logits, axis=1).cumsum(1) < RNG.random((count, 1))).sum(1)


def test_calibration_undoes_overconfidence_and_a_shifted_prior():
    logits, labels = drawn(5000)
    distorted = 3 * (logits + np.array([0, 1, 0]))
    assert np.abs(probabilities(distorted, fit_calibration(distorted, labels)) - softmax(logits, axis=1)).mean() < 0.015


def test_calibration_stays_finite_on_separable_rows_that_lack_a_class():
    fitted = fit_calibration(np.array([[5.0, 0, 0], [0, 5, 0]]), np.array([0, 1]))
    assert probabilities(np.array([0, 0, 5.0]), fitted).argmax() == 2


def test_the_threshold_meets_its_target_on_new_cancers():
    plain, missed = Calibration(temperature=1, bias=[0, 0, 0]), []
    for _ in range(100):
        limit = fit_thresholds(*drawn(300), plain, [1], Answers(sensitivity=0.9), 2).cancer_probability
        logits, labels = drawn(300)
        missed.append((softmax(logits, axis=1)[labels == 1, 1] < limit).mean())
    assert 0.08 < np.mean(missed) < 0.105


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
    assert judge(np.array(chances), novelty, "", manifest)[0] == status


@pytest.mark.parametrize(
    ("pixels", "reason"),
    [
        (np.zeros((200, 200), np.uint8), "blank"),
        (np.full((200, 200, 3), (200, 30, 90), np.uint8), "blank"),
        (RNG.integers(0, 256, (900, 700), np.uint8), "noise"),
        (RNG.normal(128, 20, (200, 200, 3)).astype(np.uint8), "noise"),
        (phantom()[:20], "too small"),
        ((np.indices((200, 200)) // 20).sum(0).astype(np.uint8) % 2 * 255, "does not look like the phantoms"),
    ],
    ids=["black", "plain", "uniform noise", "colour noise", "strip", "chequers"],
)
def test_refusals_have_a_reason_and_no_label(run, pixels, reason):
    model = Model(run.model)
    answer = model.answer(model.assess(pixels))
    assert (answer.status, answer.label, answer.probabilities) == ("refused", None, None)
    assert reason in answer.reason


def test_a_changed_byte_is_noticed(run, tmp_path):
    copy = shutil.copytree(run.model, tmp_path / "model")
    with (copy / "head/graph.bin").open("r+b") as file:
        file.write(b"\x01\x02")
    with pytest.raises(OncoflowError, match=r"graph.bin is missing or has changed"):
        Model(copy)


def test_a_later_format_asks_for_an_upgrade(tmp_path):
    (tmp_path / "bundle.json").write_text(json.dumps({"format": 99}))
    with pytest.raises(OncoflowError, match="Upgrade oncoflow"):
        Model(tmp_path)


def test_predicting_imports_neither_torch_nor_kfp(run):
    script = (
        "import sys, pathlib, numpy, oncoflow.serving.predictor, oncoflow.serving.local;"
        "from oncoflow.bundle.model import Model;"
        "Model(pathlib.Path(sys.argv[1])).assess(numpy.zeros((64, 64), 'u1'));"
        "print(sorted({'torch', 'timm', 'kfp', 'sklearn', 'cv2'} & set(sys.modules)))"
    )
    assert subprocess.check_output([sys.executable, "-c", script, run.model], text=True).strip() == "[]"
