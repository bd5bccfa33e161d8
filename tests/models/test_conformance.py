"""What every model family must do. A new family adds a line to RECIPES."""

import copy
import zipfile
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from oncoflow.artifacts.job import Job
from oncoflow.artifacts.probe import Probe
from oncoflow.backends.local.deployer import local_endpoint
from oncoflow.bundle.calibration import log_loss
from oncoflow.bundle.classifiers import Classifier
from oncoflow.bundle.model import BundleModel
from oncoflow.bundle.ood import embed
from oncoflow.bundle.prediction import calibrated_probabilities
from oncoflow.bundle.stages import load_member, run_stages
from oncoflow.errors import OncoflowError
from oncoflow.explain.explainer import Explainer
from oncoflow.explain.methods import methods_of
from oncoflow.models.network import load_network
from oncoflow.steps import selection, training
from oncoflow.training.families.factory import create_family
from oncoflow.training.results import TrainedMember
from tests.support import encoded, phantom, wait_for

RECIPES = {
    "head-cnn": "family: frozen-head, backbone: resnet18.a1_in1k, blocks: [1, 2], width: 8",
    "head-vit": "family: frozen-head, backbone: test_vit, pretrained: false, blocks: [1, 3], width: 8, size: 48",
    "close-up": "family: frozen-head, backbone: test_vit, pretrained: false, blocks: [1, 2], tuned_blocks: 2, "
    "width: 8, size: 48, close_up: {backbone: resnet18.a1_in1k, blocks: [1], size: 32}",
    "tune-cnn": "family: fine-tune, backbone: test_resnet, pretrained: false, trainable: 0.5, optimiser: adam",
    "tune-vit": "family: fine-tune, backbone: test_vit, pretrained: false, oversample: {method: weights}",
    "plain": "family: fine-tune, backbone: plain_cnn, pretrained: false, dense: 16, batch_norm: true, head_l2: 0.01, "
    "optimiser: adamax, schedule: plateau, oversample: {method: augment}, augment: {hue: 0.1}",
    "boosted": "family: deep-features, backbone: resnet18.a1_in1k, grid: 2, trees: 10, oversample: {method: adasyn}",
    "svm": "family: hand-made, classifier: svm, oversample: {method: smote}",
    "forest": "family: hand-made, classifier: forest, trees: 20, views: 2, oversample: {method: augment}",
}
FEATURE_MODELS = ("boosted", "svm", "forest")


def study_with(bench, *names, more=(), bfloat16=False):
    gone = [f"candidates.{name}=null" for name in ("head", "network", "both")]
    short = [f"candidates.{name}={{epochs: 2, bfloat16: {bfloat16}}}" for name in names if name not in FEATURE_MODELS]
    return bench.study(
        *gone, *(f"candidates.{name}={{{RECIPES[name]}}}" for name in names), *short, "answers.refuse_beyond=99", *more
    )


def members_of(bench, study):
    members = {}
    for name in study.recipes:
        job = bench.job(study, name)
        members[f"final/{name}"] = training.train(bench.store, job, training.tune(study, bench.store, job).key).key
    return members


def bundle_of(bench, study):
    chosen = selection.select(study, bench.store, bench.plan_key, members_of(bench, study))
    return bench.store.folder(chosen.key) / "final"


@pytest.fixture(scope="module", params=RECIPES)
def name(request):
    return request.param


@pytest.fixture(scope="module")
def model(bench, name):
    return BundleModel(bundle_of(bench, study_with(bench, name)))


def fit_on(bench, name, data):
    job = Job.get(bench.store, bench.job(study_with(bench, name), name))
    family, task = create_family(job.recipe, data), job.task(data, 0, "")
    return family, task, family.fit(task)


def test_test_rows_are_not_there_to_be_fitted(bench):
    with pytest.raises(KeyError):
        bench.prepared.positions(bench.plan.outer_folds[0].held_out[:1])


def test_a_fit_is_repeatable_and_ignores_validation_targets(bench, name):
    _, task, fit = fit_on(bench, name, bench.prepared)
    spoilt = copy.copy(bench.prepared)
    spoilt.labels, spoilt.masks = spoilt.labels.copy(), spoilt.masks.copy()
    spoilt.labels[task.validation], spoilt.masks[task.validation] = 0, 255
    np.testing.assert_array_equal(fit_on(bench, name, spoilt)[2].logits, fit.logits)
    assert len(fit.curve) == (0 if name in FEATURE_MODELS else 2)


def test_the_export_gives_the_fits_own_answers(bench, name, tmp_path):
    job = Job.get(bench.store, bench.job(study_with(bench, name), name))
    family, tasks = create_family(job.recipe, bench.prepared), [job.task(bench.prepared, at, "") for at in range(3)]
    task, fit = tasks[0], family.finish(tasks, [family.fit(task) for task in tasks])[0]
    parts = load_member(tmp_path, family.export(name, [fit], tmp_path))
    passes = [run_stages(parts, image) for image in bench.prepared.images[task.validation]]
    np.testing.assert_allclose([found.logits for found in passes], fit.logits, atol=0.01)
    np.testing.assert_allclose(
        [embed(found.stages[0].features) for found in passes], family.embeddings([fit], task.validation), atol=0.01
    )


def test_a_fit_never_looks_at_other_rows(bench, name):
    family, task, fit = fit_on(bench, name, bench.prepared)
    spoilt, kept = copy.copy(bench.prepared), task.validation[:2]
    spoilt.images = np.array(spoilt.images)
    spoilt.images[task.validation[2:]] = 255 - spoilt.images[task.validation[2:]]
    spoilt.pixels_digest = "spoilt"
    again = create_family(family.recipe, spoilt).fit(task)
    np.testing.assert_allclose(again.logits[: len(kept)], fit.logits[: len(kept)], atol=1e-4)
    assert not np.allclose(again.logits, fit.logits, atol=1e-6)


def test_it_is_calibrated(bench, model, name):
    rows = bench.prepared.positions(
        bench.plan.outer_folds[0].folds[0] if "fine-tune" in RECIPES[name] else bench.prepared.rows
    )
    training = TrainedMember.load(
        bench.store.folder(members_of(bench, study_with(bench, name))[f"final/{name}"]) / "training.json"
    )
    logits = np.array([training.logits[row] for row in bench.prepared.rows[rows]])
    chances = calibrated_probabilities(logits, model.manifest.calibration)
    assert log_loss(np.log(chances), bench.prepared.labels[rows]) < log_loss(logits, bench.prepared.labels[rows])
    assert len(training.importances) == (20 if name in FEATURE_MODELS else 0)


@pytest.mark.parametrize(
    "name", ["close-up", "plain", "boosted", "svm"], indirect=True
)  # tests/serving serves a frozen head.
def test_it_is_served(bench, model, name):
    picture = phantom()
    with local_endpoint(model.folder, "demo", bench.store.address) as endpoint:
        wait_for(lambda: endpoint.serves(model.digest))
        expected = Probe(file="a", calibrated_probabilities=model.prediction(model.assess(picture)).probabilities)
        assert endpoint.verify([expected], SimpleNamespace(read=lambda key: encoded(picture))) < 1e-6


def test_gradients_come_from_the_same_network_or_are_refused(model, name):
    case = model.assess(phantom())
    if name in FEATURE_MODELS:
        with pytest.raises(OncoflowError, match=r"Grad-CAM needs gradients.*Use one of: shap, lime\."):
            Explainer(model).explain(phantom(), "gradcam")
        return
    for part, look in zip(model.stages, case.forward.stages, strict=True):
        shown = look.box.cut(case.image, part.architecture.size) if part.is_roi else case.image
        logits = load_network(part.folder, part.architecture, 3)(torch.tensor(shown[None]))[0][0]
        np.testing.assert_allclose(logits.detach(), look.logits, atol=1e-3)
    assert case.probabilities.sum() == pytest.approx(1)


def test_a_refit_learns_from_every_fold_and_is_judged_by_the_fits_that_did_not(bench):
    study = study_with(bench, "svm")
    job = Job.get(bench.store, bench.job(study, "svm"))
    search = training.tune(study, bench.store, job.key).key
    bagged, refitted = (
        bench.store.folder(
            training.train(bench.store, job.model_copy(update={"refit": refit}).put(bench.store), search).key
        )
        for refit in (False, True)
    )
    assert [len(Classifier.load(folder / "member").fits) for folder in (bagged, refitted)] == [3, 1]
    assert TrainedMember.load(bagged / "training.json").logits == TrainedMember.load(refitted / "training.json").logits


def test_no_file_is_a_pickle(model):
    for name in model.manifest.files:
        assert name.endswith((".xml", ".bin", ".safetensors", ".txt"))
        assert not zipfile.is_zipfile(model.folder / name)


def test_every_method_explains_it(model):
    picture, explainer = phantom(), Explainer(model)
    for method in methods_of(model.manifest):
        found = explainer.explain(picture, method, "normal")
        assert (found.map.shape, found.overlay.shape, found.target) == (picture.shape, (*picture.shape, 3), "normal")
        assert np.isfinite(found.map).all()


@pytest.mark.parametrize("names", [["close-up", "tune-vit"], ["head-cnn", "svm", "boosted"]])
def test_an_ensemble_of_unlike_members_is_their_mean(bench, names):
    study = study_with(bench, *names, more=[f"candidates.pair={{ensemble: [{', '.join(names)}]}}", "winner=pair"])
    singles = [
        BundleModel(bundle_of(bench, study_with(bench, name))).assess(phantom()).forward.logits for name in names
    ]
    pair = BundleModel(bundle_of(bench, study))
    np.testing.assert_allclose(pair.assess(phantom()).forward.logits, np.mean(singles, axis=0), atol=1e-5)
    for method in methods_of(pair.manifest):
        assert Explainer(pair).explain(phantom(), method).map.shape == phantom().shape
