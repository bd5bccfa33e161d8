"""Pretrained weights other than timm's own: from the hub, or from a file."""

import pytest
import torch

from oncoflow.errors import OncoflowError
from oncoflow.study.recipe import BackboneSettings, FrozenHead
from oncoflow.training.backbones import load_backbone
from oncoflow.training.weights import store_weights, weights_file


@pytest.mark.slow
def test_a_transformers_model_from_the_hub_equals_timms_copy_and_keeps_its_licence(store):
    settings = {"backbone": "vit_small_patch14_dinov2.lvd142m", "blocks": [2, 11], "size": 56}
    recipe = FrozenHead(family="frozen-head", weights="hf://facebook/dinov2-small", **settings)
    assert store_weights(recipe, store) == ["facebook--dinov2-small"]
    assert weights_file(recipe, store).is_relative_to(store.local)
    from_hub, from_timm = (load_backbone(choice, 56, store) for choice in (recipe, BackboneSettings(**settings)))
    images = 255 * torch.rand(1, 56, 56, 3, generator=torch.Generator().manual_seed(0))
    torch.testing.assert_close(from_hub(images), from_timm(images))
    assert from_hub.licence == "apache-2.0"


def test_a_file_has_the_licence_that_the_study_states_and_not_timms(store):
    settings = BackboneSettings(backbone="resnet18.a1_in1k")
    local = settings.model_copy(update={"weights": str(weights_file(settings, store))})
    stated = local.model_copy(update={"licence": "CC BY-NC 4.0"})
    licences = [load_backbone(choice, 32, store).licence for choice in (settings, local, stated)]
    assert licences == ["apache-2.0", "not stated", "CC BY-NC 4.0"]


@pytest.mark.parametrize(
    ("address", "message"),
    [("hf://dinov2", "as hf://OWNER/NAME"), ("hf://a/b/../c.safetensors", "as hf://"), ("hf://a/b/c.pth", "Convert")],
)
def test_a_bad_hub_address_is_explained(store, address, message):
    with pytest.raises(OncoflowError, match=message):
        weights_file(BackboneSettings(backbone="resnet18", weights=address), store)
