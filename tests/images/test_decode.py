import contextlib
import io

import numpy as np
import pydicom
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from pydicom.uid import JPEG2000Lossless, RLELossless

from oncoflow.images.decode import decode
from oncoflow.images.faults import ImageTooLarge, SeveralFrames, UnreadableImage
from oncoflow.images.preprocess import merge_masks
from tests.support import dicom, encoded, phantom

GREY = phantom()
WIDE = GREY.astype(np.uint16)
COLOUR = np.stack([GREY, GREY[::-1], 255 - GREY], axis=-1)


def oriented(orientation, transpose, kind):
    exif = Image.Exif()
    exif[274] = orientation
    return encoded(Image.fromarray(GREY).transpose(transpose), kind, exif=exif)


SAME_GREY = {
    "bmp": lambda: encoded(GREY, "BMP"),
    "tiff lzw": lambda: encoded(GREY, "TIFF", compression="tiff_lzw"),
    **{mode: lambda mode=mode: encoded(Image.fromarray(GREY).convert(mode)) for mode in ("RGB", "RGBA", "LA", "P")},
    "cmyk tiff": lambda: encoded(Image.fromarray(GREY).convert("CMYK"), "TIFF"),
    "16-bit png": lambda: encoded(WIDE * 257),
    "16-bit shifted": lambda: encoded(WIDE << 8, "TIFF"),
    "16-bit big-endian": lambda: encoded((WIDE * 257).astype(">u2"), "TIFF"),
    "12 bits in 16": lambda: encoded(np.rint(GREY * (4095 / 255)).astype(np.uint16)),
    "8 bits in 16": lambda: encoded(WIDE),
    "float": lambda: encoded((GREY / 255).astype(np.float32), "TIFF"),
    "turned png": lambda: oriented(6, Image.Transpose.ROTATE_90, "PNG"),
    "turned tiff": lambda: oriented(8, Image.Transpose.ROTATE_270, "TIFF"),
    "mirrored png": lambda: oriented(2, Image.Transpose.FLIP_LEFT_RIGHT, "PNG"),
    "repeated page": lambda: encoded(GREY, "TIFF", save_all=True, append_images=[Image.fromarray(GREY)]),
    "dicom": lambda: dicom(GREY),
    "dicom inverted": lambda: dicom(255 - GREY, "MONOCHROME1"),
    "dicom 12-bit inverted": lambda: dicom(4095 - (WIDE << 4), "MONOCHROME1", 12),
    "dicom rgb": lambda: dicom(np.stack([GREY] * 3, -1), "RGB"),
    "dicom rle": lambda: dicom(GREY, syntax=RLELossless),
    "dicom jpeg 2000": lambda: dicom(WIDE << 4, bits=12, syntax=JPEG2000Lossless),
    "dicom full window": lambda: dicom(GREY, WindowCenter=128, WindowWidth=256),
    "dicom rescaled window": lambda: dicom(
        (WIDE + 900).astype(np.int16),
        RescaleSlope=1,
        RescaleIntercept=-1000,
        WindowCenter=[28, 0],
        WindowWidth=[256, 9],
    ),
}


@pytest.mark.parametrize("form", SAME_GREY)
def test_a_grey_picture_is_the_same_however_it_was_saved(form):
    np.testing.assert_array_equal(decode(SAME_GREY[form]()).pixels, GREY)


@pytest.mark.parametrize("data", [encoded(COLOUR), encoded(COLOUR, "BMP"), dicom(COLOUR, "RGB")], ids=range(3))
def test_colour_is_kept(data):
    np.testing.assert_array_equal(decode(data).pixels, COLOUR)


def test_what_is_transparent_is_black():
    alpha = np.zeros_like(GREY)
    alpha[:50] = 255
    np.testing.assert_array_equal(decode(encoded(np.stack([GREY, alpha], -1))).pixels, GREY * (alpha > 0))


@pytest.mark.parametrize(
    "data",
    [
        encoded(GREY, "TIFF", save_all=True, append_images=[Image.fromarray(255 - GREY)]),
        encoded(GREY, "PNG", save_all=True, append_images=[Image.fromarray(255 - GREY)]),
        dicom(np.stack([GREY, 255 - GREY])),
    ],
    ids=["tiff", "png", "dicom"],
)
def test_no_frame_is_picked_in_silence(data):
    with pytest.raises(SeveralFrames, match="2 frames"):
        decode(data)


@pytest.mark.parametrize("side", [8000, 20000])
def test_a_huge_picture_is_refused_from_its_header(side):
    with pytest.raises(ImageTooLarge):
        decode(encoded(Image.new("1", (side, side)))[:200])


@pytest.mark.parametrize("form", ["RGB", "bmp", "tiff lzw", "dicom", "dicom rle"])
def test_a_cut_file_is_never_padded(form):
    data = SAME_GREY[form]()
    with pytest.raises(UnreadableImage):
        decode(data[: len(data) // 2])


@given(
    st.sampled_from(["RGB", "bmp", "16-bit shifted", "dicom"]), st.integers(0, 400), st.binary(min_size=1, max_size=4)
)
def test_damage_gives_a_picture_or_a_message(form, at, junk):
    data = SAME_GREY[form]()
    with contextlib.suppress(UnreadableImage):
        assert decode(data[:at] + junk + data[at + len(junk) :]).pixels.dtype == np.uint8


@pytest.mark.parametrize("on", [1, 2, 255])
def test_masks_of_any_level_are_merged(on):
    first, second = np.zeros((2, 4, 4), np.uint8)
    first[0], second[3] = on, on
    assert merge_masks([first, np.stack([second, 0 * second, 0 * second], -1)])[:, 0].tolist() == [1, 0, 0, 1]


def test_real_dicom_files(real_data):
    assert decode((real_data / "files/US1_J2KR.dcm").read_bytes()).pixels.shape == (480, 640, 3)
    data = (real_data / "files/RG3_J2KI.dcm").read_bytes()
    stored = pydicom.dcmread(io.BytesIO(data)).pixel_array
    assert np.corrcoef(decode(data).pixels[::9].ravel(), stored[::9].ravel())[0, 1] < -0.99
    with pytest.raises(SeveralFrames):
        decode((real_data / "files/OBXXXX1A_rle_2frame.dcm").read_bytes())
