import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from oncoflow.images.filters import filtered
from oncoflow.images.preprocess import prepare
from oncoflow.study.inputs import Preprocess
from tests.support import phantom

GREY = np.random.default_rng(0).integers(60, 160, (40, 40)).astype(float)


def gradient(smoothing):
    kernel = np.outer(smoothing, [-1, 0, 1]) / sum(smoothing)
    return np.hypot(cv2.filter2D(GREY, -1, kernel), cv2.filter2D(GREY, -1, kernel.T))


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("median", cv2.medianBlur(GREY.astype(np.uint8), 3)),
        ("gaussian", cv2.GaussianBlur(GREY, (5, 5), 1)),
        ("sharpen", (GREY - cv2.Laplacian(GREY, -1)).clip(0, 255)),
        ("sobel", gradient([1, 2, 1])),
        ("prewitt", gradient([1, 1, 1])),
        ("equalise", 255 * (GREY[..., None] >= GREY.ravel()).mean(-1)),
    ],
)
def test_filters_agree_with_opencv_in_grey_and_in_colour(name, expected):
    for image in (GREY, np.stack([GREY] * 3, 2)):
        result = np.atleast_3d(filtered(image.astype(np.uint8), [name]))
        np.testing.assert_allclose(result[2:-2, 2:-2, -1], expected[2:-2, 2:-2], atol=0.51)


@pytest.mark.parametrize("edges", ["canny", "sobel", "prewitt"])
def test_the_contour_crop_finds_the_largest_shape(edges):
    original = np.zeros((200, 400), np.uint8)
    original[40:160, 100:220], original[10:30, 300:330] = 200, 255
    image, window, *_ = prepare(original, Preprocess(size=128, crop="contour", contour_edges=edges))
    bounds = window.rows.start, window.rows.stop, window.columns.start, window.columns.stop
    assert bounds == pytest.approx((40, 160, 100, 220), abs=7)
    assert (image == 200).mean() > 0.8
    assert prepare(0 * original, Preprocess(crop="contour"))[1].crop(original).shape == original.shape


@given(st.integers(1, 90), st.integers(1, 90), st.sampled_from(["none", "centre", "contour"]), *[st.booleans()] * 2)
def test_a_map_goes_back_to_where_the_model_looked(height, width, crop, colour, pad):
    original = np.random.default_rng(0).integers(0, 256, (height, width, 3) if colour else (height, width), np.uint8)
    settings = Preprocess(size=32, crop=crop, centre_share=0.5, filters=["median", "canny"], harmonise=pad, pad=pad)
    image, window, *_ = prepare(original, settings)
    full = window.map_to_image(np.ones((32, 32)), keep_sum=True)
    assert (image.shape, image.dtype, full.shape) == ((32, 32, 3), np.uint8, (height, width))
    assert full.sum() == pytest.approx(32 * 32, rel=1e-3)
    assert np.count_nonzero(full) == window.crop(full).size
    if crop == "centre":
        assert window.crop(full).shape == pytest.approx((height / 2, width / 2), abs=1.01)


@pytest.mark.parametrize("shape", [(300, 150), (100, 400)])
def test_padding_keeps_a_lesions_shape_and_its_mask_and_map_follow_it(shape):
    original = np.full(shape, 20, np.uint8)
    original[30:70, 60:100] = 255
    image, window, *_ = prepare(original, Preprocess(size=200, pad=True))
    bright = image[..., 0] > 137
    assert bright.any(0).sum() == pytest.approx(bright.any(1).sum(), abs=1)
    assert (bright != (window.mask_to_input(original == 255, 200) > 0.5)).sum() < 4
    assert ((window.map_to_image(bright) > 0.5) == (original == 255)).mean() > 0.995


def test_harmonising_undoes_gain_contrast_and_most_of_a_fall_with_depth():
    original = phantom() / 2 + 40
    other = (0.6 * original + 50 - np.linspace(0, 20, len(original))[:, None]).round().astype(np.uint8)

    def gap(**settings):
        first, second = (
            prepare(pixels, Preprocess(**settings)) for pixels in (original.round().astype(np.uint8), other)
        )
        assert first.intensity["contrast"] != pytest.approx(second.intensity["contrast"], rel=0.1), (
            "monitoring still sees it"
        )
        return np.abs(first.image.astype(int) - second.image).mean()

    assert gap(harmonise=True) < gap() / 2


def test_harmonising_leaves_a_blank_image_blank_and_colours_alone():
    assert np.ptp(prepare(np.zeros((50, 50), np.uint8), Preprocess(harmonise=True)).image) == 0
    red = np.stack([phantom() // 4 + 90, phantom() // 4 + 60, phantom() // 4 + 60], 2)
    image = prepare(red, Preprocess(harmonise=True)).image.astype(int)
    assert np.median(image[..., 0] - image[..., 1]) == 30
