from dataclasses import astuple

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from oncoflow.bundle.roi import Roi


def locate(logits):
    return Roi.locate(logits[None])


def two_lesions():
    logits = np.full((16, 16), -6.0)
    logits[4:8, 9:13], logits[12:15, 1:4] = 5, 2
    return logits


def test_an_roi_holds_the_most_confident_lesion_and_no_other():
    roi = locate(two_lesions())
    assert (roi.top + roi.side / 2, roi.left + roi.side / 2) == pytest.approx((6 / 16, 11 / 16))
    assert 4 / 16 < roi.side < 8 / 16


@given(st.integers(0, 999))
def test_rounding_barely_moves_an_roi(seed):
    rng = np.random.default_rng(seed)
    logits = two_lesions() + rng.normal(0, 1, (16, 16))
    rounded = logits + rng.normal(0, 0.02, logits.shape)
    assert astuple(locate(rounded)) == pytest.approx(astuple(locate(logits)), abs=0.02)


@given(st.integers(1, 20).flatmap(lambda side: arrays(np.float32, (side, side))), st.integers(0, 99))
def test_any_map_gives_an_roi_that_can_be_cropped(logits, seed):
    for roi in (located := locate(logits), located.jittered(np.random.default_rng(seed))):
        assert 0.05 < roi.side <= 1
        assert -roi.side < min(roi.top, roi.left) <= max(roi.top, roi.left) < 1
        assert roi.crop(np.zeros((50, 50, 3), np.uint8), 32).shape == (32, 32, 3)
        assert roi.to_density(np.full((4, 4), 1 / 16), 400).mean() < 1.05


@pytest.mark.parametrize("box", [Roi(0.1, 0.4, 0.5), Roi(-0.1, 0.6, 0.5)])
def test_an_roi_crop_is_mapped_back_to_its_position(box):
    image = np.zeros((100, 100), np.uint8)
    image[20:30, 70:80] = 255
    back = box.to_density(box.crop(image, 25) / 255, 100)
    assert ((back > back.max() / 2) != (image > 0)).sum() <= 4
