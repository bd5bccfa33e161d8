"""What every model family must do. A new family adds a line to RECIPES."""

import zipfile
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from oncoflow.artifacts.probe import ExpectedPrediction
from oncoflow.backends.local.deployer import local_endpoint
from oncoflow.bundle.calibration import log_loss
from oncoflow.bundle.classifiers import Classifier
from oncoflow.bundle.model import BundleModel
from oncoflow.bundle.ood import embed
from oncoflow.bundle.stages import load_member, run_stages
from oncoflow.data.dataset.datasets import ImageDataset
from oncoflow.data.dataset.shards import Shard, ShardArrays
from oncoflow.errors import OncoflowError
from oncoflow.explain.explainer import Explainer
from oncoflow.explain.methods import methods_of
from oncoflow.export.head_weights import load_heads
from oncoflow.training.results import TrainedMember
from oncoflow.training.tasks import fold_task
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
QUICK = ("svm",)
FEATURE_MODELS = ("boosted", "svm", "forest")


def study_with(bench, *names, more=(), bfloat16=False):
    gone = [f"candidates.{name}=null" for name in ("head", "network", "both")]
    short = [f"candidates.{name}={{epochs: 2, bfloat16: {bfloat16}}}" for name in names if name not in FEATURE_MODELS]
    return bench.study(
        *gone, *(f"candidates.{name}={{{RECIPES[name]}}}" for name in names), *short, "answers.refuse_beyond=99", *more
    )


@pytest.fixture(
    scope="module", params=[pytest.param(name, marks=[] if name in QUICK else pytest.mark.slow) for name in RECIPES]
)
def name(request):
    return request.param


@pytest.fixture(scope="module")
def model(bench, name):
    return BundleModel(bench.bundle(study_with(bench, name)))


def fit_on(bench, name, images=None):
    job = bench.job(study_with(bench, name), name)
    family, task = bench.family(job, images), fold_task(job, 0)
    return family, task, family.fit(task)


def altered(dataset, ids, *, targets):
    """A copy of a dataset in which these images have other targets or, failing that, other pixels."""
    (shard,) = dataset.shards
    chosen, table, arrays = (
        np.isin(dataset.ids, ids),
        shard.targets.copy(),
        ShardArrays(*(np.stack(list(array)) for array in shard.arrays[:2])),
    )
    if targets:
        table["label"][chosen], arrays.masks[chosen] = 0, 255
    else:
        arrays.inputs[chosen] = 255 - arrays.inputs[chosen]
    return ImageDataset([Shard(table, f"altered {targets}", lambda: arrays)], dataset.classes)


def test_test_images_are_not_in_the_dataset(bench):
    with pytest.raises(KeyError):
        bench.images.subset(bench.plan.outer_folds[0].held_out[:1])


def test_a_fit_is_repeatable_and_ignores_validation_targets(bench, name):
    _, task, fit = fit_on(bench, name)
    again = fit_on(bench, name, altered(bench.images, task.validation, targets=True))[2]
    np.testing.assert_array_equal(again.logits, fit.logits)
    assert len(fit.curve) == (0 if name in FEATURE_MODELS else 2)


def test_the_export_gives_the_outputs_of_the_fit(bench, name, tmp_path):
    job = bench.job(study_with(bench, name), name)
    family, tasks = bench.family(job), [fold_task(job, fold) for fold in range(3)]
    task, fit = tasks[0], family.fit_second_stage(tasks, [family.fit(task) for task in tasks])[0]
    stages = load_member(tmp_path, family.export(name, [fit], tmp_path))
    passes = [run_stages(stages, image) for image in bench.images.subset(task.validation).as_batch().image.numpy()]
    np.testing.assert_allclose([forward.logits for forward in passes], fit.logits, atol=0.01)
    embeddings = [embed(forward.stages[0].features) for forward in passes]
    np.testing.assert_allclose(embeddings, family.embeddings([fit], task.validation), atol=0.02)  # float16 weights


def test_a_fit_never_looks_at_other_images(bench, name):
    _, task, fit = fit_on(bench, name)
    again = fit_on(bench, name, altered(bench.images, task.validation[2:], targets=False))[2]
    np.testing.assert_allclose(again.logits[:2], fit.logits[:2], atol=1e-4)
    assert not np.allclose(again.logits, fit.logits, atol=1e-6)


def test_it_is_calibrated(model, name):
    """On new images, which neither the model nor its calibration was fitted to, its confidence matches its accuracy."""
    classes = model.manifest.classes
    labels = np.resize([0, 1, 0, 2, 0, 1, 2], 140)  # The class mix of the training phantoms.
    probabilities = np.array(
        [model.assess(phantom(seed, classes[label])).probabilities for seed, label in enumerate(labels)]
    )
    assert probabilities.max(1).mean() == pytest.approx((probabilities.argmax(1) == labels).mean(), abs=0.2)
    assert log_loss(np.log(probabilities), labels) < np.log(len(classes)) + 0.15


def test_only_classifiers_report_feature_importances(bench, name):
    (key,) = bench.members(study_with(bench, name)).values()
    importances = TrainedMember.load(bench.store.folder(key) / "training.json").importances
    assert len(importances) == (20 if name in FEATURE_MODELS else 0)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["plain", "boosted"], indirect=True)  # Other tests serve the other two families.
def test_it_is_served(bench, model, name):
    image = phantom()
    with local_endpoint(model.folder, "demo", bench.store.address) as endpoint:
        wait_for(lambda: endpoint.serves(model.digest))
        expected = ExpectedPrediction(file="a", probabilities=model.prediction(model.assess(image)).probabilities)
        assert endpoint.verify([expected], SimpleNamespace(read=lambda key: encoded(image))) < 1e-6


def test_gradients_come_from_the_same_network_or_are_refused(model, name):
    assessment = model.assess(phantom())
    if name in FEATURE_MODELS:
        with pytest.raises(OncoflowError, match=r"Grad-CAM needs gradients.*Use one of: shap, lime\."):
            Explainer(model).explain(phantom(), "gradcam")
        return
    for stage, output in zip(model.stages, assessment.forward.stages, strict=True):
        expected = load_heads(stage.folder, stage.architecture, 3)(torch.tensor(output.features[None]))
        np.testing.assert_allclose(expected.logits[0], output.logits, atol=1e-3)
        np.testing.assert_allclose(expected.head_maps[0], output.head_maps, atol=1e-3, rtol=1e-3)
        if stage.architecture.head == "attention":
            np.testing.assert_allclose(expected.lesion_logits[0], output.lesion_logits, atol=1e-3)
    assert assessment.probabilities.sum() == pytest.approx(1)


def test_a_refit_trains_on_every_fold_and_is_judged_by_the_fits_that_did_not(bench):
    study = study_with(bench, "svm")
    job = bench.job(study, "svm")
    search = bench.tune(study, job).key
    bagged, refitted = (
        bench.store.folder(bench.train(job.model_copy(update={"refit": refit}).put(bench.store), search))
        for refit in (False, True)
    )
    assert [len(Classifier.load(folder / "member").fits) for folder in (bagged, refitted)] == [3, 1]
    assert TrainedMember.load(bagged / "training.json").logits == TrainedMember.load(refitted / "training.json").logits


def test_no_file_is_a_pickle(model):
    for name in model.manifest.files:
        assert name.endswith((".xml", ".bin", ".safetensors", ".txt"))
        assert not zipfile.is_zipfile(model.folder / name)


def test_every_method_explains_it(model):
    image, explainer = phantom(), Explainer(model)
    for method in methods_of(model.manifest):
        explanation = explainer.explain(image, method, "normal")
        assert (explanation.map.shape, explanation.overlay.shape, explanation.target) == (
            image.shape,
            (*image.shape, 3),
            "normal",
        )
        assert np.isfinite(explanation.map).all()


@pytest.mark.slow
@pytest.mark.parametrize("names", [["close-up", "tune-vit"], ["head-cnn", "svm", "boosted"]])
def test_an_ensemble_of_unlike_members_is_their_mean(bench, names):
    study = study_with(bench, *names, more=[f"candidates.pair={{ensemble: [{', '.join(names)}]}}", "winner=pair"])
    singles = [BundleModel(bench.bundle(study_with(bench, name))).assess(phantom()).forward.logits for name in names]
    pair = BundleModel(bench.bundle(study))
    np.testing.assert_allclose(pair.assess(phantom()).forward.logits, np.mean(singles, axis=0), atol=1e-5)
    for method in methods_of(pair.manifest):
        assert Explainer(pair).explain(phantom(), method).map.shape == phantom().shape
