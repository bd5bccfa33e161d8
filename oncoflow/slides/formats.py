"""The slides in a file. OpenSlide reads most as they are; plain TIFF and OME-TIFF go through a tiled copy."""

import logging
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import openslide
import tifffile

from oncoflow.errors import OncoflowError
from oncoflow.files import cache_folder, temporary_folder_in
from oncoflow.slides.reader import Slide, UnreadableSlide

_MICRONS_PER_UNIT = {"µm": 1, "μm": 1, "um": 1, "nm": 1e-3, "mm": 1e3, "cm": 1e4, "m": 1e6}
_ASSOCIATED_IMAGE_NAME = re.compile(r"label|macro|overview|thumbnail|preview", re.IGNORECASE)
_MAX_SCENES = 64

# These libraries quote the file's name in their logs.
logging.getLogger("pyvips").disabled = True
logging.getLogger("tifffile").disabled = True


@contextmanager
def open_slides(path: Path, mpp: float | None = None) -> Iterator[list[Slide]]:
    """Each scene (scanned region) of a file, as a slide. `mpp` (microns per pixel) overrides the file's scale."""
    vendor = openslide.OpenSlide.detect_format(path)
    is_tiff = vendor == "generic-tiff" or (vendor is None and path.suffix.lower() in (".tif", ".tiff", ".btf", ".tf8"))
    scenes = _scenes(path) if is_tiff else None
    if not is_tiff or (vendor and scenes is None):
        yield [Slide(path, (mpp, mpp) if mpp else None)]
        return
    with temporary_folder_in(cache_folder()) as scratch:
        yield [
            Slide(_tiled_copy(path, pages, scratch / f"{number}.tif"), (mpp, mpp) if mpp else stated_mpp)
            for number, (pages, stated_mpp) in enumerate(scenes or [([0], None)])
        ]


def _scenes(path: Path) -> list[tuple[list[int], tuple[float, float] | None]] | None:
    """The pages of each scene's channels in an OME-TIFF, and its scale if it states one. None for another TIFF."""
    try:
        with tifffile.TiffFile(path) as tiff:
            if not tiff.is_ome:
                if len(tiff.pages) > 1 and tiff.pages[0].shape == tiff.pages[1].shape:
                    raise OncoflowError("The TIFF holds several pages of full size. Export each as a file of its own.")
                return None
            images = ElementTree.fromstring(tiff.ome_metadata or "").findall("{*}Image")
            scenes = [
                (_channel_pages(series, image), _stated_scale(image))
                for series, image in zip(tiff.series, images, strict=True)
                if not _ASSOCIATED_IMAGE_NAME.search(image.get("Name", ""))
            ]
    except OncoflowError:
        raise
    except Exception:  # tifffile raises every kind of error on damaged input.
        raise UnreadableSlide("The TIFF is damaged. Copy it again.") from None
    if not 0 < len(scenes) <= _MAX_SCENES:
        raise OncoflowError(f"The OME-TIFF holds {len(scenes):,} scenes. Give a file with 1 to {_MAX_SCENES}.")
    return scenes


def _channel_pages(series: tifffile.TiffPageSeries, image: ElementTree.Element) -> list[int]:
    """One page of RGB, or a page each for red, green and blue. The axis S holds a pixel's samples, and C channels."""
    sizes = {axis: size for axis, size in zip(series.axes, series.shape, strict=True) if size > 1 and axis not in "YX"}
    pages = [page.index for page in series.pages if page is not None and page.parent is series.parent]
    channels = image.findall("{*}Pixels/{*}Channel")
    is_fluorescent = any(channel.get("Fluor") or channel.get("EmissionWavelength") for channel in channels)
    if sizes not in ({"S": 3}, {"S": 4}, {"C": 3}) or is_fluorescent or len(pages) != len(series.pages):
        raise OncoflowError(
            "The OME-TIFF is not one plane of red, green and blue in one file. Export the brightfield image as RGB."
        )
    initials = [channel.get("Name", "")[:1].lower() for channel in channels]
    return [pages[initials.index(colour)] for colour in "rgb"] if sorted(initials) == list("bgr") else pages


def _stated_scale(image: ElementTree.Element) -> tuple[float, float] | None:
    pixels = image.findall("{*}Pixels")[0]
    x, y = (
        float(pixels.get(f"PhysicalSize{axis}", 0))
        * _MICRONS_PER_UNIT.get(pixels.get(f"PhysicalSize{axis}Unit", "µm"), 0)
        for axis in "XY"
    )
    return (x, y or x) if x else None


def _tiled_copy(path: Path, pages: list[int], copy: Path) -> Path:
    import pyvips

    def loaded() -> Any:
        first, *rest = (
            pyvips.Image.tiffload(str(path), page=page, access="sequential", fail_on="warning") for page in pages
        )
        return (
            first.bandjoin(rest).copy(interpretation="rgb16" if first.format == "ushort" else "srgb") if rest else first
        )

    try:
        image = loaded()
        if image.format == "ushort":  # Scanners put 8 to 14 bits in 16, and glass is near the top of their range.
            image = (loaded() << 16 - max(8, int(image[:3].max()).bit_length())).cast("ushort")
        image.colourspace("srgb").tiffsave(str(copy), tile=True, pyramid=True, bigtiff=True, compression="deflate")
    except pyvips.Error:
        raise UnreadableSlide("The TIFF is damaged, or the cache has no room for a tiled copy of it.") from None
    return copy
