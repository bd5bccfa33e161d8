"""Hand-made features against values worked out on paper."""

import numpy as np
import pytest
from scipy import stats

from oncoflow.images.features import gini, named_features

GROUPS = ["glcm", "moments", "entropy", "hough", "hog"]


def rgb(grey):
    return np.repeat(np.asarray(grey, np.uint8)[..., None], 3, axis=2)


def test_glcm():
    # Levels 0, 0, 7, 7, 7 in each row: of eight ordered pairs, two are (0, 0), four (7, 7) and two mixed.
    features = named_features(rgb([[0, 31, 224, 255, 255]] * 5), ["glcm"])
    mean = 7 * 5 / 8
    assert features == pytest.approx(
        {
            "GLCM contrast": 49 * 2 / 8,
            "GLCM correlation": (49 * 4 / 8 - mean**2) / (49 * 5 / 8 - mean**2),
            "GLCM energy": (2**2 + 4**2 + 1 + 1) ** 0.5 / 8,
            "GLCM homogeneity": 6 / 8 + 2 / 8 / 50,
        }
    )


def test_moments():
    # A quarter of the pixels are white: a Bernoulli variable.
    expected = {"skewness": 0.5 / 0.1875**0.5, "variance": 0.1875, "standard deviation": 0.1875**0.5}
    assert named_features(rgb([[0, 0, 0, 255]] * 4), ["moments"]) == pytest.approx(expected)
    noise = np.random.default_rng(0).gamma(2, 20, (40, 40)).astype(np.uint8)
    assert named_features(rgb(noise), ["moments"])["skewness"] == pytest.approx(stats.skew(noise, axis=None))


def test_entropy():
    # Two halves stay halves when turned about the centre: one bit, and a deviation of half the range.
    halves = np.repeat([[0] * 70 + [255] * 70], 140, axis=0)
    assert named_features(rgb(halves), ["entropy"]) == pytest.approx(
        {"entropy": 1, "entropy × deviation": 0.5}, abs=1e-3
    )


def test_gini():
    assert [gini(np.array(values)) for values in ([3, 3, 3], [0, 0, 0, 9], [1, 2, 3, 4], [0, 0])] == [0, 0.75, 0.25, 0]
    values = np.random.default_rng(0).poisson(3, 50)
    assert gini(values) == pytest.approx(np.abs(values[:, None] - values).mean() / (2 * values.mean()))
    line, noise = np.zeros((64, 64)), np.random.default_rng(0).integers(0, 2, (16, 16)).repeat(4, 0).repeat(4, 1) * 255
    line[20:24, 10:30] = 255
    assert (
        named_features(rgb(line), ["hough"])["Hough Gini index"]
        > named_features(rgb(noise), ["hough"])["Hough Gini index"]
        > 0
    )


@pytest.mark.parametrize(("across", "down", "degrees"), [(8, 0, 0), (0, 8, 90), (4, 4, 30)])
def test_hog_of_a_ramp_has_one_direction(across, down, degrees):
    features = named_features(rgb(np.add.outer(down * np.arange(25), across * np.arange(25))), ["hog"])
    middle = {name.split(", ")[-1]: value for name, value in features.items() if "row 2, column 2" in name}
    assert len(features) == 54
    assert middle == pytest.approx({f"{angle}°": float(angle == degrees) for angle in range(0, 180, 30)}, abs=1e-4)


def test_a_blank_image_has_finite_features():
    assert np.isfinite(list(named_features(rgb(np.zeros((32, 32))), GROUPS).values())).all()
