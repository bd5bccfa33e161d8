"""What every model family must do. A new family adds a line to RECIPES."""

import copy
import zipfile

import numpy as np
import pytest
import torch

from oncoflow.bundle.model import Model
from oncoflow.bundle.novelty import embed
from oncoflow.explain.explainer import Explainer
from oncoflow.explain.methods import methods_of
from oncoflow.models.family import family_of
from oncoflow.models.network import load_network
from oncoflow.steps import selection, training
from oncoflow.tuning.trial import Job
from tests.support import phantom

RECIPES = {
    "head-cnn": "family: frozen-head, backbone: resnet18.a1_in1k, blocks: [1, 2], width: 8",
    "head-vit": "family: frozen-head, backbone: test_vit, pretrained: false, blocks: [1, 3], width: 8, size: 48",
    "tune-cnn": "family: fine-tune, backbone: test_resnet, pretrained: false",
    "tune-vit": "family: fine-tune, backbone: test_vit, pretrained: false",
}


def study_with(bench, *names, more=()):
    gone = [f"candidates.{name}=null" for name in ("head", "network", "both")]
    return bench.study(*gone, *(f"candidates.{name}={{{RECIPES[name]}, epochs: 2}}" for name in names), *more)


def bundle_of(bench, study):
    members = {}
    for name in study.recipes:
        job = bench.job(study, name)
        members[f"final/{name}"] = training.train(bench.store, job, training.tune(study, bench.store, job).key).key
    return bench.store.folder(selection.select(study, bench.store, bench.plan_key, members).key) / "final"


@pytest.fixture(scope="module", params=RECIPES)
def name(request):
    return request.param


@pytest.fixture(scope="module")
def model(bench, name):
    return Model(bundle_of(bench, study_with(bench, name)))


def fit_on(bench, name, data):
    job = Job.get(bench.store, bench.job(study_with(bench, name), name))
    family, task = family_of(job.recipe, data), job.task(data, 0, "")
    return family, task, family.fit(task)


def test_test_rows_are_not_there_to_be_fitted(bench):
    with pytest.raises(KeyError):
        bench.prepared.positions(bench.plan.rounds[0].held_out[:1])


def test_a_fit_is_repeatable_and_ignores_validation_targets(bench, name):
    _, task, fit = fit_on(bench, name, bench.prepared)
    spoilt = copy.copy(bench.prepared)
    spoilt.labels, spoilt.masks = spoilt.labels.copy(), spoilt.masks.copy()
    spoilt.labels[task.validation], spoilt.masks[task.validation] = 0, 255
    np.testing.assert_array_equal(fit_on(bench, name, spoilt)[2].logits, fit.logits)
    assert len(fit.curve) == 2


def test_the_export_gives_the_fits_own_answers(bench, name, tmp_path):
    from oncoflow.bundle.graph import Graph

    family, task, fit = fit_on(bench, name, bench.prepared)
    family.export(name, [fit], tmp_path)
    graph = Graph(tmp_path)
    logits, features = zip(*(graph(image) for image in bench.prepared.images[task.validation]), strict=True)
    np.testing.assert_allclose(logits, fit.logits, atol=0.01)
    np.testing.assert_allclose(embed(np.array(features)), family.embeddings([fit], task.validation), atol=0.01)


def test_the_weights_rebuild_the_exported_network(model):
    member, case = model.manifest.members[0], model.assess(phantom())
    network = load_network(model.folder / member.name, member.architecture, 3)
    np.testing.assert_allclose(
        network(torch.from_numpy(case.image[None]))[0][0].detach(), case.forward.logits, atol=1e-3
    )
    assert case.probabilities.sum() == pytest.approx(1)


def test_no_file_is_a_pickle(model):
    for name in model.manifest.files:
        assert name.endswith((".xml", ".bin", ".safetensors", ".txt"))
        assert not zipfile.is_zipfile(model.folder / name)


def test_every_method_explains_it(model):
    picture, explainer = phantom(), Explainer(model)
    model.manifest.thresholds.novelty = 99  # Two epochs teach too little to judge what is familiar.
    for method in methods_of(model.manifest):
        found = explainer.explain(picture, method, "normal")
        assert (found.map.shape, found.overlay.shape, found.target) == (picture.shape, (*picture.shape, 3), "normal")
        assert np.isfinite(found.map).all()


def test_an_ensemble_of_unlike_members_is_their_mean(bench, monkeypatch):
    names = ["head-cnn", "tune-vit"]
    study = study_with(bench, *names, more=[f"candidates.pair={{ensemble: [{', '.join(names)}]}}"])
    singles = [Model(bundle_of(bench, study_with(bench, name))).assess(phantom()).forward.logits for name in names]
    # Whichever wins, make it the pair.
    monkeypatch.setattr(type(study), "members", lambda self, candidate: names)
    pair = Model(bundle_of(bench, study))
    np.testing.assert_allclose(pair.assess(phantom()).forward.logits, np.mean(singles, axis=0), atol=1e-5)
    pair.manifest.thresholds.novelty = 99
    for method in methods_of(pair.manifest):
        assert Explainer(pair).explain(phantom(), method).map.shape == phantom().shape
