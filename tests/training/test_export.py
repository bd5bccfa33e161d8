"""The checks between a fit and its export."""

import pytest
import torch
from safetensors.numpy import load_file

from oncoflow.bundle import graph
from oncoflow.bundle.model import BundleModel
from oncoflow.errors import OncoflowError
from oncoflow.export.graphs import export_network
from oncoflow.models.backbone import Backbone
from oncoflow.models.heads import HeadEnsemble, PooledHead
from oncoflow.models.network import Network
from oncoflow.training.exported_backbone import ExportedBackbone, fastest_form
from oncoflow.training.tasks import fold_task
from oncoflow.training.trainer import Trainer
from tests.support import phantom
from tests.training.test_conformance import study_with


@pytest.mark.slow
def test_bfloat16_is_used_only_where_it_was_checked_and_can_run(bench, monkeypatch):
    folder = bench.bundle(study_with(bench, "close-up", bfloat16=True))
    model, images = BundleModel(folder), [phantom(seed) for seed in range(5)]
    assert model.manifest.allows_bfloat16 == graph.has_bfloat16()
    assert not BundleModel(bench.bundle(study_with(bench, "close-up"))).manifest.allows_bfloat16
    batched = BundleModel(folder, throughput=True)
    monkeypatch.setattr(graph, "has_bfloat16", lambda: False)
    elsewhere = BundleModel(folder)
    for image in images:
        probabilities = model.assess(image).probabilities
        assert batched.assess(image).probabilities == pytest.approx(probabilities, abs=1e-5)
        gap = abs(elsewhere.assess(image).probabilities - probabilities).max()
        assert gap < 0.03
        assert (gap > 0) == model.manifest.allows_bfloat16


@pytest.mark.slow
def test_many_images_get_their_features_from_a_graph_that_agrees_with_torch(bench):
    trainer, images = Trainer.create(mixed_precision=False, accelerator="cpu"), bench.images.evenly_spaced(5)
    backbone = Backbone("test_vit", [1], 64).eval()
    few, many = (fastest_form(backbone, trainer, images.image_size, count) for count in (10, 10_000))
    assert (few, type(many)) == (backbone, ExportedBackbone)
    with torch.no_grad():
        torch.testing.assert_close(many(images.as_batch().image), few(images.as_batch().image), atol=1e-3, rtol=0)


def test_a_network_that_cannot_bear_bfloat16_stays_in_float32(bench, tmp_path):
    torch.manual_seed(0)
    head = PooledHead(128, 3, 0, False)
    head.classifier[1].weight.data *= 1e5
    network = Network(Backbone("plain_cnn", [], 64), HeadEnsemble([head]))
    assert not export_network(network, bench.images.evenly_spaced(8).as_batch().image, tmp_path, bfloat16=True)


def test_blocks_that_are_far_apart_are_not_averaged(bench, tmp_path):
    job = bench.job(study_with(bench, "close-up"), "close-up")
    family = bench.family(job)
    fits = [family.fit(fold_task(job, fold)) for fold in range(2)]
    first, second = (fit.model.whole_image.tuned_blocks.blocks[0].mlp.fc2.weight.data for fit in fits)
    assert 0 < (first - second).abs().max() < 0.01, "each fit tunes its own copy, by small steps"
    first.normal_(0, 50)
    fits[1].model.whole_image.heads.members[0].classifier.weight.data *= 100
    with pytest.raises(OncoflowError, match="Lower tuned_learning_rate"):
        family.export("far", fits, tmp_path)


def test_only_a_transformer_has_blocks_to_tune(bench):
    study = study_with(bench, "head-cnn", more=["candidates.head-cnn.tuned_blocks=1"])
    with pytest.raises(OncoflowError, match="needs a plain vision transformer"):
        bench.bundle(study)


@pytest.mark.slow
def test_a_bundle_holds_each_backbone_once(bench):
    folder = bench.bundle(study_with(bench, "close-up"))
    weights = [path for path in folder.rglob("*.safetensors") if path.name != "novelty.safetensors"]
    assert [path.name for path in weights] == ["heads.safetensors"] * 2
    assert all(name.startswith("heads.") for path in weights for name in load_file(path))
