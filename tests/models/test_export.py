"""The checks between a fit and its export."""

import pytest
import torch

from oncoflow.artifacts.job import Job
from oncoflow.bundle import graph
from oncoflow.bundle.model import BundleModel
from oncoflow.errors import OncoflowError
from oncoflow.models.backbone import Backbone
from oncoflow.models.heads import Bag, PooledHead
from oncoflow.models.network import Network, export_network
from oncoflow.training.families.factory import create_family
from tests.models.test_conformance import bundle_of, study_with
from tests.support import phantom


def test_bfloat16_is_used_only_where_it_was_checked_and_can_run(bench, monkeypatch):
    folder = bundle_of(bench, study_with(bench, "close-up", bfloat16=True))
    model, pictures = BundleModel(folder), [phantom(seed) for seed in range(5)]
    assert model.manifest.allows_bfloat16 == graph.has_bfloat16()
    assert not BundleModel(bundle_of(bench, study_with(bench, "close-up"))).manifest.allows_bfloat16
    batched = BundleModel(folder, throughput=True)
    monkeypatch.setattr(graph, "has_bfloat16", lambda: False)
    elsewhere = BundleModel(folder)
    for picture in pictures:
        found = model.assess(picture).probabilities
        assert batched.assess(picture).probabilities == pytest.approx(found, abs=1e-5)
        gap = abs(elsewhere.assess(picture).probabilities - found).max()
        assert gap < 0.03
        assert (gap > 0) == model.manifest.allows_bfloat16


def test_a_network_that_cannot_bear_bfloat16_stays_in_float32(bench, tmp_path):
    torch.manual_seed(0)
    head = PooledHead(128, 3, 0, False)
    head.classifier[1].weight.data *= 1e5
    network = Network(Backbone("plain_cnn", [], 64), Bag([head]))
    assert not export_network(network, bench.prepared.images[:8], tmp_path, bfloat16=True)


def test_blocks_that_are_far_apart_are_not_averaged(bench, tmp_path):
    job = Job.get(bench.store, bench.job(study_with(bench, "close-up"), "close-up"))
    family = create_family(job.recipe, bench.prepared)
    fits = [family.fit(job.task(bench.prepared, fold, "")) for fold in range(2)]
    first, second = (fit.model[0].tuned.blocks[0].mlp.fc2.weight.data for fit in fits)
    assert 0 < (first - second).abs().max() < 0.01, "each fit tunes its own copy, by small steps"
    first.normal_(0, 50)
    fits[1].model[0].bag.members[0].classifier.weight.data *= 100
    with pytest.raises(OncoflowError, match="Lower tuned_learning_rate"):
        family.export("far", fits, tmp_path)


def test_only_a_transformer_has_blocks_to_tune(bench):
    study = study_with(bench, "head-cnn", more=["candidates.head-cnn.tuned_blocks=1"])
    with pytest.raises(OncoflowError, match="needs a plain vision transformer"):
        bundle_of(bench, study)
