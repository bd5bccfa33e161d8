import contextlib
import io

import numpy as np
import pydicom
import pytest
import pyvips
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from pydicom.uid import JPEG2000Lossless, RLELossless

from oncoflow.images.decode import decode
from oncoflow.images.errors import ImageTooLarge, NotAScan, SeveralFrames, UnreadableImage
from oncoflow.images.preprocess import merge_masks
from tests.support import dicom, encoded, item, phantom

GREY = phantom()
WIDE = GREY.astype(np.uint16)
COLOUR = np.stack([GREY, GREY[::-1], 255 - GREY], axis=-1)


def oriented(orientation, transpose, kind):
    exif = Image.Exif()
    exif[274] = orientation
    return encoded(Image.fromarray(GREY).transpose(transpose), kind, exif=exif)


def lut(entries, first, bits, kind="<u2"):
    lut_item = item(LUTDescriptor=[len(entries), first, bits])
    lut_item.add_new("LUTData", "OW", np.asarray(entries).astype(kind).tobytes())
    return [lut_item]


def deep(samples, suffix):
    image = pyvips.Image.new_from_array(samples, interpretation="rgb16" if samples.shape[2] > 2 else "grey16")
    return image.write_to_buffer(suffix)


def without_preamble(*, is_implicit):
    dataset = pydicom.Dataset(dict(pydicom.dcmread(io.BytesIO(dicom(GREY))).items()))
    dataset.save_as(buffer := io.BytesIO(), implicit_vr=is_implicit, little_endian=True)
    return buffer.getvalue()


RAMP = np.arange(256)
SAME_GREY = {
    "12 bits in 16, as rgb png": lambda: deep(np.stack([WIDE << 4] * 3, -1), ".png"),
    "12 bits in 16, as rgb tiff": lambda: deep(np.stack([WIDE << 4] * 3, -1), ".tif"),
    "12 bits in 16, with alpha": lambda: deep(np.stack([WIDE << 4, WIDE * 0 + 65535], -1), ".png"),
    "dicom without preamble": lambda: dicom(GREY)[132:],
    "dicom without meta, implicit": lambda: without_preamble(is_implicit=True),
    "dicom without meta, explicit": lambda: without_preamble(is_implicit=False),
    "dicom of 15 bits": lambda: dicom(WIDE << 7, bits=15),
    "dicom with 8 bits in 12": lambda: dicom(WIDE, bits=12),
    "dicom negative slope": lambda: dicom(255 - GREY, RescaleSlope=-10, RescaleIntercept=3000),
    "dicom inverse shape": lambda: dicom(255 - GREY, PresentationLUTShape="INVERSE"),
    "dicom modality lut": lambda: dicom(255 - GREY, ModalityLUTSequence=lut(RAMP[::-1] << 4, 0, 16)),
    "dicom empty tags": lambda: dicom(
        GREY, RescaleSlope=None, RescaleIntercept=None, VOILUTSequence=[item()], WindowCenter=128, WindowWidth=256
    ),
    "dicom narrow lut": lambda: dicom(WIDE + 1000, bits=12, VOILUTSequence=lut(RAMP * 257, 1000, 16)),
    "dicom lut of bytes": lambda: dicom(WIDE << 4, bits=12, VOILUTSequence=lut(RAMP.repeat(16), 0, 8, "u1")),
    "dicom lut of 8 bits in 16": lambda: dicom(WIDE << 4, bits=12, VOILUTSequence=lut(RAMP.repeat(16), 0, 16)),
    "dicom functional groups": lambda: dicom(
        WIDE + 900,
        SharedFunctionalGroupsSequence=[
            item(PixelValueTransformationSequence=[item(RescaleSlope=1, RescaleIntercept=100)])
        ],
        PerFrameFunctionalGroupsSequence=[item(FrameVOILUTSequence=[item(WindowCenter=1128, WindowWidth=256)])],
    ),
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
def test_a_grey_image_is_the_same_however_it_was_saved(form):
    np.testing.assert_array_equal(decode(SAME_GREY[form]()).pixels, GREY)


@pytest.mark.parametrize("data", [encoded(COLOUR), encoded(COLOUR, "BMP"), dicom(COLOUR, "RGB")], ids=range(3))
def test_colour_is_kept(data):
    np.testing.assert_array_equal(decode(data).pixels, COLOUR)


@pytest.mark.parametrize("suffix", [".png", ".tif"])
def test_deep_colour_is_kept(suffix):
    np.testing.assert_array_equal(decode(deep(COLOUR.astype(np.uint16) << 4, suffix)).pixels, COLOUR)


@given(st.sampled_from([2, 4, 6]), st.sampled_from([12, 16]), st.integers(0, 4095), st.booleans())
def test_one_pixel_does_not_change_the_brightness_of_the_rest(shift, bits, value, is_dicom):
    samples = (WIDE << shift).clip(0, 2**bits - 1)
    changed = samples.copy()
    changed[0, 0] = value << bits - 12
    first, second = (decode(dicom(array, bits=bits) if is_dicom else encoded(array)) for array in (samples, changed))
    np.testing.assert_array_equal(first.pixels[1:], second.pixels[1:])


@pytest.mark.parametrize("gain", [1e-5, 0.02, 320.0, 1e6])
def test_floats_of_any_range_keep_their_contrast(gain):
    pixels = decode(encoded((GREY * gain).astype(np.float32), "TIFF")).pixels
    assert pixels.max() > 200
    assert np.corrcoef(pixels.ravel(), GREY.ravel())[0, 1] > 0.999


@pytest.mark.parametrize("photometric", ["MONOCHROME1", "MONOCHROME2"])
def test_padding_is_black_and_sets_no_range(photometric):
    samples = (WIDE if photometric == "MONOCHROME2" else 255 - WIDE) << 4
    samples[:4], samples[4:8] = 65000, 65535
    padding = {0x00280120: ("US", 65535), 0x00280121: ("US", 65000)}
    pixels = decode(dicom(samples, photometric, elements=padding)).pixels
    assert not pixels[:8].any()
    np.testing.assert_array_equal(pixels[8:], GREY[8:])


REGION = {"RegionSpatialFormat": 1, "PhysicalUnitsXDirection": 3, "PhysicalUnitsYDirection": 3}


@pytest.mark.parametrize(
    "tags",
    [
        {"PixelAspectRatio": [2, 1]},
        {"PixelSpacing": [0.2, 0.1]},
        {"SequenceOfUltrasoundRegions": [item(**REGION, PhysicalDeltaX=0.01, PhysicalDeltaY=0.02)]},
    ],
    ids=lambda tags: next(iter(tags)),
)
def test_pixels_are_made_square(tags):
    assert decode(dicom(GREY[:100:2].copy(), **tags)).pixels.shape == (100, GREY.shape[1])


@pytest.mark.parametrize("tags", [{"Modality": "SEG"}, {"SOPClassUID": pydicom.uid.RTDoseStorage}], ids=str)
def test_what_was_computed_from_a_scan_is_no_scan(tags):
    with pytest.raises(NotAScan):
        decode(dicom(GREY, **tags))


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
def test_a_huge_image_is_refused_from_its_header(side):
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
def test_damage_gives_an_image_or_a_message(form, at, junk):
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


def test_the_shared_cases(real_data):
    images = {path.stem: decode(path.read_bytes()).pixels for path in (real_data / "cases/images").iterdir()}
    expected = images.pop("expected").astype(float)
    for name, pixels in images.items():
        wanted = ((16 * expected - 1500) * 255 / 999).clip(0, 255) if name.startswith("enhanced") else expected.copy()
        if name.startswith("padding"):
            wanted[:8] = 0
        assert np.abs(pixels - wanted).mean() < (4 if name.startswith("pixel_aspect") else 0.7), name
