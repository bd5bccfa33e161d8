import torch
from hypothesis import given
from hypothesis import strategies as st

from oncoflow.study.inputs import Augment
from oncoflow.training.augment import Augmentation

IMAGES = torch.rand(4, 32, 32, 3, generator=torch.Generator().manual_seed(0)) * 255


def test_a_flip_is_only_a_flip():
    torch.testing.assert_close(Augmentation.sample(Augment(flip=1), 4).apply(IMAGES), IMAGES.flip(2), atol=0.01, rtol=0)


@given(st.integers(0, 99), st.booleans())
def test_masks_move_with_their_images(seed, keep_top):
    settings = Augment(rotate=30, zoom=(0.7, 1.3), zoom_height=(0.6, 1.2), flip_vertical=0.5, keep_top=keep_top)
    augmentation = Augmentation.sample(settings, 4, torch.Generator().manual_seed(seed))
    moved = augmentation.warp(IMAGES[..., 0][:, None])[:, 0]
    torch.testing.assert_close(augmentation.apply(IMAGES)[..., 0], moved, atol=0.01, rtol=0)
