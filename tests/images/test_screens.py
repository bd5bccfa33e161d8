"""Finding the scan in a screen, removing marks, and recognising pictures that are no scan."""

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from oncoflow.images.decode import decode
from oncoflow.images.drawing import in_frame, with_calipers
from oncoflow.images.marks import without_marks
from oncoflow.images.preprocess import find_windows, prepare
from oncoflow.images.scan import find_scans
from oncoflow.images.screening import scan_defect
from oncoflow.study.inputs import Preprocess
from tests.support import dicom, phantom, region

SETTINGS = Preprocess(size=128, grey=True, crop="scan", remove_marks=True, pad=True)
SEEDS = st.integers(0, 1000)


def scan(seed, label="benign"):
    return cv2.resize(phantom(seed, label), (420, 360), interpolation=cv2.INTER_CUBIC)


def boxes(pixels, regions=()):
    return [window.box for window in find_windows(pixels, SETTINGS, regions)]


def difference(first, second):
    return np.sqrt(np.mean((first.astype(float) - second) ** 2))


@given(SEEDS)
def test_a_frame_does_not_change_the_input(seed):
    framed = in_frame(scan(seed), np.random.default_rng(seed))
    assert difference(prepare(framed, SETTINGS).image, prepare(scan(seed), SETTINGS).image) < 1


def test_most_of_a_mark_is_removed_and_little_tissue():
    """Pale ink on bright tissue is partly missed, so the bound on each image is looser than that on their median."""
    remaining = []
    for seed in range(30):
        marked = with_calipers(clean := scan(seed), np.random.default_rng(seed))
        before = difference(cv2.cvtColor(marked, cv2.COLOR_RGB2GRAY), clean)
        remaining.append(difference(without_marks(marked), clean) / before)
        assert (without_marks(clean) != clean).mean() < 0.01
    assert max(remaining) < 0.9
    assert np.median(remaining) < 0.5


@pytest.mark.parametrize("gap", [0, 2, 30])
def test_a_dual_view_has_two_scans_and_one_training_input(gap):
    screen = np.pad(np.hstack([scan(1), np.zeros((360, gap), np.uint8), scan(2, "malignant")]), 50)
    assert np.abs(np.subtract(boxes(screen), [(50, 50, 470, 410), (470 + gap, 50, 890 + gap, 410)])).max() <= 2
    assert prepare(screen, SETTINGS).window.box == (50, 50, 890 + gap, 410)


def test_a_doppler_box_a_shadow_or_a_cyst_does_not_divide_a_scan():
    lined, shadowed, cystic = scan(3), scan(3), scan(3)
    lined[:, 209:212], shadowed[:, 100:140], cystic[120:280] = 255, 0, 0
    assert boxes(lined) == boxes(shadowed) == boxes(cystic) == [(0, 0, 420, 360)]


@pytest.mark.parametrize(
    ("regions", "expected"),
    [
        (
            [region(0, 0, 200, 360), region(20, 20, 90, 90, kind=2), region(0, 0, 420, 99, spatial=3)],
            [(0, 0, 200, 360)],
        ),
        ([region(150, 0, 420, 360), region(0, 0, 150, 360)], [(0, 0, 150, 360), (150, 0, 420, 360)]),
        ([region(100, 60, 800, 518)], [(0, 0, 420, 360)]),
    ],
    ids=["Doppler box and trace", "dual view", "stale after a resize"],
)
def test_dicom_regions_bound_the_search(regions, expected):
    image = decode(dicom(scan(4), SequenceOfUltrasoundRegions=regions))
    assert boxes(image.pixels, image.header.regions) == expected


@given(arrays(np.uint8, st.tuples(st.integers(1, 260), st.integers(1, 260), st.just(3))), st.booleans())
def test_any_picture_gives_an_input(pixels, is_grey):
    pixels = pixels[..., 0] if is_grey else pixels
    prepared = prepare(pixels, SETTINGS)
    assert prepared.image.shape == (128, 128, 3)
    assert isinstance(scan_defect(prepared.window.crop(pixels), prepared.cropped), str)


@given(SEEDS)
def test_a_smooth_picture_or_a_scan_on_its_side_is_refused(seed):
    upright = phantom(seed)
    pictures = upright, upright.T.copy(), cv2.GaussianBlur(upright, (0, 0), 5)
    assert ["upright ultrasound" in scan_defect(pixels, pixels) for pixels in pictures] == [False, True, True]


def test_a_very_large_screen_is_cropped_alike():
    large = cv2.resize(np.pad(scan(5), 100), None, fx=6, fy=6)
    assert np.abs(np.subtract(boxes(large), [(600, 600, 3120, 2760)])).max() <= 20


def test_real_scans_pass_and_their_negatives_and_slides_do_not(real_data):
    def defect(pixels):
        cropped = pixels[find_scans(pixels)[0]]
        return scan_defect(cropped, without_marks(cropped))

    paths = [sorted(real_data.glob(pattern))[::40] for pattern in ("busi/**/*).png", "bus-uclm/images/*")]
    for pixels in (decode(path.read_bytes()).pixels for site in paths for path in site):
        assert (defect(pixels), "negative" in defect(255 - pixels)) == ("", True)
    assert "colour image" in defect(decode((real_data / "files/oral-oscc-100x-colour.jpg").read_bytes()).pixels)


def test_real_screens_lose_their_banners_and_dual_views_are_divided(real_data):
    screen = decode((real_data / "files/US1_J2KR.dcm").read_bytes()).pixels
    assert np.abs(np.subtract(prepare(screen, SETTINGS).window.box, (14, 106, 625, 338))).max() <= 15
    views = [len(boxes(decode((real_data / f"bus-uclm/images/STSP_0{n}.jpg").read_bytes()).pixels)) for n in (15, 16)]
    assert views == [2, 1]
