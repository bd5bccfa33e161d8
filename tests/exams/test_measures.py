"""Diameters, scales, sampling and pooling, which need no model."""

import io

import cv2
import numpy as np
import pydicom
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from pydicom.uid import DeflatedExplicitVRLittleEndian, JPEG2000Lossless, RLELossless

from oncoflow.bundle.manifest import Manifest, Thresholds
from oncoflow.bundle.pooling import Pooled, pool, pool_images, pool_probabilities
from oncoflow.bundle.prediction import Prediction, View
from oncoflow.exams.loops import sampled_indices
from oncoflow.images.decode import decode
from oncoflow.images.errors import ImageTooLarge, UnreadableImage
from oncoflow.images.frames import open_frames
from oncoflow.images.header import WHOLE_IMAGE, Region, Scale
from oncoflow.images.lesions import lesions_mask, measure_lesions
from tests.exams.support import loop, scan, ultrasound
from tests.support import dicom, encoded, region

MANIFEST = Manifest.model_construct(
    classes=["benign", "malignant", "normal"],
    cancer=["malignant"],
    normal=["normal"],
    thresholds=Thresholds(sensitivity=0.95, cancer_probability=0.3, cancers=50, confidence=0.55, novelty=2),
)
NORMAL, BENIGN, MALIGNANT = np.array([[0.02, 0.01, 0.97], [0.9, 0.05, 0.05], [0.05, 0.94, 0.01]])
predictions = st.lists(st.lists(st.floats(0.001, 1), min_size=3, max_size=3), min_size=1, max_size=12).map(
    lambda rows: np.array(rows) / np.sum(rows, 1, keepdims=True)
)


def ellipse(axes, angle=0, centre=(150, 120)):
    return cv2.ellipse(np.zeros((240, 400), np.uint8), centre, axes, angle, 0, 360, 1, -1)


@given(st.integers(30, 90), st.integers(8, 25), st.integers(0, 179))
def test_an_ellipse_has_its_axes_as_diameters(long, short, angle):
    mask = ellipse((long, short), angle)
    (lesion,) = measure_lesions(mask, [Scale(WHOLE_IMAGE, 0.1, 0.1)])
    assert (lesion.longest_mm, lesion.perpendicular_mm) == pytest.approx((0.2 * long + 0.1, 0.2 * short + 0.1), abs=0.3)
    np.testing.assert_array_equal(lesions_mask([lesion], mask.shape), mask)


def test_each_lesion_has_the_scale_of_its_own_region_or_none():
    mask = ellipse((20, 10), centre=(60, 60)) | ellipse((20, 10), centre=(300, 60)) | ellipse((9, 9), centre=(60, 200))
    halves = [Scale(Region(0, 0.5, 0, 0.5), 0.1, 0.1), Scale(Region(0, 0.5, 0.5, 1), 0.6, 0.2)]
    sizes = {lesion.outline[0][0] > 200: lesion for lesion in measure_lesions(mask, halves)[:2]}
    assert (sizes[False].longest_mm, sizes[True].longest_mm) == pytest.approx((4.1, 12.6), abs=0.2)
    assert min(measure_lesions(mask, halves), key=lambda lesion: lesion.longest_px).longest_mm is None


@pytest.mark.parametrize(
    ("data", "expected"),
    [
        (ultrasound(scan(), mm=0.15), [0.15]),
        (ultrasound(scan(), mm=0.15, PixelSpacing=[1, 1]), [0.15]),
        (dicom(scan(), PixelSpacing=[0.3, 0.3]), [0.3]),
        (dicom(scan(), ImagerPixelSpacing=[0.3, 0.3]), []),
        (dicom(scan(), PixelSpacing=[0, 0]), []),
        (dicom(scan(), SequenceOfUltrasoundRegions=[region(0, 0, 180, 150)]), []),
        (dicom(scan(), PixelSpacing=[0.3, 0.3], SequenceOfUltrasoundRegions=[region(0, 0, 640, 480)]), []),
        (encoded(scan(), dpi=(300, 300)), []),
    ],
    ids=["region", "region first", "spacing", "detector", "zero", "no units", "resized", "dots per inch"],
)
def test_a_scale_is_never_guessed(data, expected):
    assert [scale.width_mm for scale in decode(data).header.scales] == pytest.approx(expected)


@given(st.integers(4, 120), st.integers(1, 100), st.floats(0, 1))
def test_any_second_of_a_loop_holds_two_samples(rate, seconds, position):
    start = round(position * rate * (seconds - 1))
    assert len([index for index in sampled_indices(rate * seconds, rate) if start <= index < start + rate]) >= 2


@pytest.mark.parametrize("kind", [None, RLELossless, JPEG2000Lossless, "TIFF", "PNG"])
def test_chosen_frames_are_read_from_any_container(kind):
    frames = loop(*((scan(seed), 5) for seed in range(4)))
    if kind in ("TIFF", "PNG"):
        data = encoded(frames[0], kind, save_all=True, append_images=list(map(Image.fromarray, frames[1:])))
    else:
        data = ultrasound(frames, syntax=kind)
    reader = open_frames(io.BytesIO(data))
    assert reader.count == 20
    np.testing.assert_array_equal([frame.pixels for frame in reader.read([0, 7, 19])], frames[[0, 7, 19]])


def test_a_deflated_loop_is_refused_with_its_remedy():
    dataset = pydicom.dcmread(io.BytesIO(ultrasound(loop((scan(), 4)))))
    dataset.file_meta.TransferSyntaxUID = DeflatedExplicitVRLittleEndian
    dataset.save_as(file := io.BytesIO())
    with pytest.raises(UnreadableImage, match="A deflated loop"):
        list(open_frames(file).read([1]))


def test_a_loop_that_is_cut_short_or_too_long_is_refused():
    data = ultrasound(loop((scan(), 20)))
    with pytest.raises(UnreadableImage, match="cut short"):
        list(open_frames(io.BytesIO(data[: len(data) // 2])).read([1, 18]))
    with pytest.raises(ImageTooLarge, match="20,000 frames"):
        open_frames(io.BytesIO(ultrasound(loop((scan(), 2)), NumberOfFrames=10**6)))


@given(predictions, st.integers(2, 50))
def test_pooling_ignores_order_and_repeats_and_stays_within_its_images(probabilities, repeats):
    pooled = pool_probabilities(probabilities, MANIFEST)
    np.testing.assert_allclose(pool_probabilities(np.tile(probabilities[::-1], (repeats, 1)), MANIFEST), pooled)
    np.testing.assert_allclose(pool_probabilities(probabilities[:1], MANIFEST), probabilities[0])
    assert pooled.sum() == pytest.approx(1)
    assert probabilities[:, 1].min() - 1e-9 <= pooled[1] <= probabilities[:, 1].max() + 1e-9


@pytest.mark.parametrize(
    ("images", "missing", "expected"),
    [
        ([MALIGNANT] + [NORMAL] * 11, 0, ("ok", "malignant")),
        ([BENIGN] + [NORMAL] * 11, 0, ("ok", "benign")),
        ([np.array([0.01, 0.6, 0.39])] + [NORMAL] * 30, 0, ("uncertain", "normal")),
        ([np.array([0.3, 0.45, 0.25])] + [NORMAL] * 200, 0, ("uncertain", "normal")),
        ([NORMAL] * 3, 2, ("ok", "normal")),
        ([NORMAL] * 3, 3, ("refused", None)),
        ([MALIGNANT], 9, ("ok", "malignant")),
        ([], 2, ("refused", None)),
    ],
)
def test_cancer_is_ruled_out_only_on_enough_unsuspicious_images(images, missing, expected):
    status, _, pooled, _ = pool(images, MANIFEST, assessed=len(images), missing=missing)
    assert (status, None if pooled is None else MANIFEST.classes[pooled.argmax()]) == expected


@pytest.mark.parametrize(("kind", "status"), [("still", "ok"), ("loop", "uncertain"), ("dual view", "uncertain")])
def test_an_uncertain_loop_or_dual_view_is_not_outvoted(kind, status):
    doubtful = Prediction(
        status="uncertain",
        label="normal",
        probabilities={"benign": 0.05, "malignant": 0.35, "normal": 0.6},
        reason="",
        model_version="",
        views=[View(box=(0, 0, 1, 1), status="ok")] * 2 * (kind == "dual view"),
    )
    images = [Pooled.of(doubtful, MANIFEST, is_loop=kind == "loop"), *[Pooled("ok", "", NORMAL)] * 30]
    assert (pool_images(images, MANIFEST).status, pool_images(images[:1], MANIFEST).status) == (status, "uncertain")
