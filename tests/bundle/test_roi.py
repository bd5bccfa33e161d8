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


def test_a_box_holds_the_surest_lesion_and_no_other():
    box = locate(two_lesions())
    assert (box.top + box.side / 2, box.left + box.side / 2) == pytest.approx((6 / 16, 11 / 16))
    assert 4 / 16 < box.side < 8 / 16


@given(st.integers(0, 999))
def test_rounding_barely_moves_a_box(seed):
    rng = np.random.default_rng(seed)
    logits = two_lesions() + rng.normal(0, 1, (16, 16))
    rounded = logits + rng.normal(0, 0.02, logits.shape)
    assert astuple(locate(rounded)) == pytest.approx(astuple(locate(logits)), abs=0.02)


@given(st.integers(1, 20).flatmap(lambda side: arrays(np.float32, (side, side))), st.integers(0, 99))
def test_any_map_gives_a_box_that_can_be_cut(logits, seed):
    for box in (found := locate(logits), found.jittered(np.random.default_rng(seed))):
        assert 0.05 < box.side <= 1
        assert -box.side < min(box.top, box.left) <= max(box.top, box.left) < 1
        assert box.crop(np.zeros((50, 50, 3), np.uint8), 32).shape == (32, 32, 3)
        assert box.to_density(np.full((4, 4), 1 / 16), 400).mean() < 1.05


@pytest.mark.parametrize("box", [Roi(0.1, 0.4, 0.5), Roi(-0.1, 0.6, 0.5)])
def test_what_is_cut_out_is_spread_back_to_its_place(box):
    image = np.zeros((100, 100), np.uint8)
    image[20:30, 70:80] = 255
    back = box.to_density(box.crop(image, 25) / 255, 100)
    assert ((back > back.max() / 2) != (image > 0)).sum() <= 4
