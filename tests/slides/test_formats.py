"""Slides as scanners really write them: each has one square millimetre of tissue, in its true colours."""

import numpy as np
import pydicom
import pytest
import tifffile
from pydicom.pixels import convert_color_space
from pydicom.uid import JPEG2000, VLWholeSlideMicroscopyImageStorage

from oncoflow.errors import OncoflowError
from oncoflow.slides.case import scanned_slides
from oncoflow.slides.maps import geojson
from oncoflow.slides.scan import TileScale
from tests.support import item, phantom

MPP, AREA = 4, 1.024**2
TEXTURE = np.resize(phantom()[:128, :128], (256, 256))[..., None] / 255


def slide_pixels(stain=(60, 170, 90), glass=(245, 245, 245)):
    """Tissue in the top left quarter, which takes `stain` from the light that the glass lets through."""
    pixels = np.random.default_rng(0).normal(glass, 1, (512, 512, 3))
    pixels[:256, :256] *= 1 - np.array(stain) / 255 * (0.8 + 0.4 * TEXTURE)
    return pixels.clip(0, 255).astype(np.uint8)


def tiled(path, pixels):
    tifffile.imwrite(path, pixels, tile=(256, 256), resolution=(1e4 / MPP,) * 2, resolutionunit="CENTIMETER")
    return path


def measured(*paths):
    """The area of tissue, the mean colour of the tiles that the model saw, and the slides."""
    colours = []

    def classify(tile):
        colours.append(tile.mean(axis=(0, 1)))
        return "ok", np.array([1.0, 0])

    with scanned_slides([(path, None) for path in paths], TileScale(1024, 256), classify) as parts:
        return sum(tile.area for part in parts for tile in part.scan.tiles), np.mean(colours, axis=0), parts


def assert_true(paths, pixels, slides=1):
    area, colour, parts = measured(*paths)
    assert (area, len(parts)) == (pytest.approx(slides * AREA, rel=0.01), slides)
    assert colour == pytest.approx(pixels[:256, :256].mean(axis=(0, 1)), abs=3)


@pytest.mark.parametrize("glass", [(245, 245, 245), (248, 238, 215), (222, 232, 245), (205, 205, 205)])
@pytest.mark.parametrize("stain", [(60, 170, 90), (8, 22, 10)], ids=["dark", "pale"])
def test_tissue_on_any_glass(tmp_path, stain, glass):
    assert_true([tiled(tmp_path / "a.tif", pixels := slide_pixels(stain, glass))], pixels)


def dicom_level(path, pixels, photometric="RGB"):
    side = len(pixels)
    frames = pixels.reshape(side // 128, 128, side // 128, 128, 3).swapaxes(1, 2).reshape(-1, 128, 128, 3)
    dataset = item(
        SOPClassUID=VLWholeSlideMicroscopyImageStorage,
        SeriesInstanceUID="1.2.3",
        ImageType=["ORIGINAL", "PRIMARY", "VOLUME", "NONE"],
        DimensionOrganizationType="TILED_FULL",
        TotalPixelMatrixColumns=side,
        TotalPixelMatrixRows=side,
        SharedFunctionalGroupsSequence=[item(PixelMeasuresSequence=[item(PixelSpacing=[MPP * 0.512 / side] * 2)])],
    )
    if photometric == "RGB":
        dataset.set_pixel_data(frames, "RGB", 8)
    else:
        dataset.set_pixel_data(convert_color_space(frames, "RGB", "YBR_FULL"), "YBR_FULL", 8)
        dataset.compress(JPEG2000, j2k_cr=[2])
        dataset.PhotometricInterpretation = photometric
    pydicom.dcmwrite(path, dataset, enforce_file_format=True)
    return path


def test_a_dicom_slide_counts_once_for_all_its_files(tmp_path):
    pixels = slide_pixels()
    assert_true([dicom_level(tmp_path / f"{step}.dcm", pixels[::step, ::step]) for step in (4, 1, 2)], pixels)


def test_a_dicom_slide_in_ycbcr(tmp_path):
    assert_true([dicom_level(tmp_path / "a.dcm", pixels := slide_pixels(), "YBR_ICT")], pixels)


@pytest.mark.parametrize("tile", [None, (256, 256)])
@pytest.mark.parametrize("form", ["interleaved", "channels", "12 bits"])
def test_an_ome_tiff_keeps_its_scenes_channels_and_scale(tmp_path, form, tile):
    pixels, scale = slide_pixels(), {f"PhysicalSize{axis}{unit}": value for axis in "XY"
                                for unit, value in (("", 1000 * MPP), ("Unit", "nm"))}  # fmt: skip
    with tifffile.TiffWriter(path := tmp_path / "a.ome.tif", ome=True) as tiff:
        for name, scene in {"one": pixels, "two": pixels[::-1], "label": pixels}.items():
            if form == "channels":
                metadata = {"axes": "CYX", "Channel": {"Name": ["Blue", "Green", "Red"]}, "Name": name, **scale}
                tiff.write(scene.transpose(2, 0, 1)[::-1], photometric="minisblack", tile=tile, metadata=metadata)
            else:
                samples = scene.astype(np.uint16) << 4 if form == "12 bits" else scene
                tiff.write(samples, photometric="rgb", tile=tile, metadata={"Name": name, **scale})
    assert_true([path], pixels, slides=2)


@pytest.mark.parametrize(("is_ome", "message"), [(True, "not one plane of red"), (False, "several pages")])
def test_a_stack_is_refused(tmp_path, is_ome, message):
    tifffile.imwrite(tmp_path / "a.tif", np.stack([slide_pixels()] * 2), photometric="rgb", ome=is_ome)
    with pytest.raises(OncoflowError, match=message):
        measured(tmp_path / "a.tif")


def test_the_shared_cases(real_data):
    folder = real_data / "cases/slides"
    colours = []
    for pattern in ("dicom_slide/*", "dicom_slide_ybr_ict/*", "slide_pale.tif", "slide_bounds.scn"):
        area, colour, (part,) = measured(*folder.glob(pattern))
        assert area == pytest.approx(AREA, rel=0.005)
        assert geojson(part.scan, ["a", "b"])["features"][0]["geometry"]["coordinates"][0][0] == [0, 0]
        colours.append(colour)
    assert colours[1] == pytest.approx(colours[0], abs=2)
