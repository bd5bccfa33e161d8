import io

import numpy as np
import pytest
from PIL import Image, ImageDraw, ImageEnhance

from benchmarks.quality.duplicates import BOXES, framed
from oncoflow.data.dedup.fingerprint import compute_fingerprint
from oncoflow.data.dedup.similarity import find_near_duplicates
from oncoflow.images.decode import decode
from tests.support import encoded, phantom


def with_calipers(image):
    image = image.copy()
    draw, (width, height) = ImageDraw.Draw(image), image.size
    for x, y in ((0.3, 0.4), (0.7, 0.45), (0.5, 0.2), (0.5, 0.7)):
        draw.text((x * width, y * height), "+", fill="white", font_size=width // 12)
    draw.text((5, 0.88 * height), "LEFT BREAST 3:00", fill="white", font_size=width // 14)
    return image


ALTERATIONS = {
    "crop": lambda image: image.crop((image.width // 8, image.height // 10, image.width * 0.92, image.height * 0.85)),
    "rescale": lambda image: image.resize((image.width * 2 // 3, image.height * 2 // 3)),
    "stretch": lambda image: image.resize((300, 300)),
    "flip": lambda image: image.transpose(Image.Transpose.FLIP_LEFT_RIGHT),
    "quarter turn": lambda image: image.transpose(Image.Transpose.ROTATE_90),
    "calipers": with_calipers,
    "darker jpeg": lambda image: Image.open(
        io.BytesIO(encoded(ImageEnhance.Brightness(image).enhance(0.7), "JPEG", quality=40))
    ),
    "flip and rotate": lambda image: image.transpose(Image.Transpose.FLIP_TOP_BOTTOM).rotate(
        14, Image.Resampling.BILINEAR
    ),
}


def pairs_among(images):
    return {
        (pair.first, pair.second)
        for pair in find_near_duplicates(np.stack([compute_fingerprint(np.asarray(image)) for image in images]))
    }


@pytest.mark.parametrize("alteration", ALTERATIONS)
def test_each_alteration_is_found_and_nothing_else(alteration):
    images = [Image.fromarray(phantom(seed)) for seed in range(12)]
    assert pairs_among(images + [ALTERATIONS[alteration](image) for image in images[:4]]) == {
        (n, n + 12) for n in range(4)
    }


def test_shared_lettering_does_not_join_scans():
    assert (
        pairs_among([with_calipers(Image.fromarray(phantom(seed)).resize((400, 320))) for seed in range(12)]) == set()
    )


@pytest.mark.parametrize("box", BOXES)
@pytest.mark.slow
def test_a_scanners_frame_joins_only_near_duplicates(box):
    screens = [framed(Image.fromarray(phantom(seed)), BOXES[box], seed) for seed in range(20)]
    assert pairs_among([*screens, ALTERATIONS["darker jpeg"](screens[0])]) == {(0, 20)}


def test_featureless_images_join_nothing():
    assert (
        pairs_among([np.full((40, 60), level, np.uint8) for level in (0, 99, 255)] + [np.zeros((1, 1), np.uint8)])
        == set()
    )


@pytest.mark.parametrize(
    "pattern", ["osteosarcoma/**/*.jpg", "oral/**/*.jpg", "bone-xray/test/*.jpg", "breast-usg/*/case???.png"]
)
def test_altered_copies_of_real_images(real_data, pattern):
    images = [Image.fromarray(decode(path.read_bytes()).pixels) for path in sorted(real_data.glob(pattern))[:40]]
    alterations = list(ALTERATIONS.values())
    pairs = pairs_among(images + [alterations[n % len(alterations)](image) for n, image in enumerate(images)])
    assert sum((n, n + 40) in pairs for n in range(40)) >= 37
    if pattern.startswith(("osteosarcoma", "breast")):
        assert all(second == first + 40 for first, second in pairs)
