"""What a DICOM file's tags say about its patient, its regions, its scale and its frame rate."""

import logging
import math
import warnings
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, BinaryIO

import pydicom
from pydicom import Dataset
from pydicom.multival import MultiValue
from pydicom.uid import ExplicitVRLittleEndian, ImplicitVRLittleEndian

from oncoflow.images.header import MANUFACTURER, WHOLE_IMAGE, Header, Region, Scale

_CENTIMETRES, _PLANAR_REGION = 3, 1
_IMAGE_DATA = (1, 2)  # The region data types for tissue and for colour flow.
_MAX_REGIONS = 16
_FRAME_RATES = (0.1, 1000)

# pydicom quotes tag values, patient names among them, when it finds them malformed.
logging.getLogger("pydicom").disabled = True
warnings.filterwarnings("ignore", module="pydicom")


def read_tags(file: BinaryIO, *, with_pixels: bool = False) -> Dataset:
    """The dataset in a file, which may lack its preamble and its file meta information."""
    file.seek(0)
    dataset = pydicom.dcmread(file, force=True, stop_before_pixels=not with_pixels)
    if not dataset.file_meta.get("TransferSyntaxUID"):
        is_implicit = dataset.original_encoding[0]
        dataset.file_meta.TransferSyntaxUID = ImplicitVRLittleEndian if is_implicit else ExplicitVRLittleEndian
    return dataset


def read_header(path: Path) -> Header:
    """The header of a DICOM file, without its pixels. That of any other file is empty."""
    try:
        with path.open("rb") as file:
            return header_of(read_tags(file))
    except Exception:  # pydicom raises every kind of error on damaged input.
        return Header()


def header_of(dataset: Dataset) -> Header:
    """The tags that oncoflow uses."""
    anatomy = functional_group(dataset, "FrameAnatomySequence")
    laterality = str(
        dataset.get("ImageLaterality") or anatomy.get("FrameLaterality") or dataset.get("Laterality")
    ).upper()
    return Header(
        patient=tag_text(dataset, "PatientID"),
        exam=tag_text(dataset, "StudyInstanceUID"),
        modality=tag_text(dataset, "Modality").upper(),
        laterality=laterality if laterality in ("L", "R") else "",
        regions=_outer_regions(dataset),
        scales=_scales(dataset),
        is_own_result=tag_text(dataset, "Manufacturer") == MANUFACTURER,
    )


def tag_text(dataset: Dataset, keyword: str) -> str:
    """A tag's value as text. That of an absent tag is empty."""
    return str(dataset.get(keyword) or "").strip()


def functional_group(dataset: Dataset, sequence: str) -> Dataset:
    """The functional group with this name if the file has one, or else the top-level dataset."""
    for name in ("PerFrameFunctionalGroupsSequence", "SharedFunctionalGroupsSequence"):
        if dataset.get(name) and dataset[name][0].get(sequence):
            return dataset[name][0][sequence][0]
    return dataset


def pixel_aspect(dataset: Dataset) -> float:
    """The height of a pixel over its width."""
    sizes = [
        functional_group(dataset, "PixelMeasuresSequence").get("PixelSpacing"),
        *map(dataset.get, ("ImagerPixelSpacing", "NominalScannedPixelSpacing", "PixelAspectRatio")),
        *map(_region_spacing, dataset.get("SequenceOfUltrasoundRegions") or []),
    ]
    return next((height / width for height, width in filter(None, map(_positive_pair, sizes))), 1.0)


def frame_rate(dataset: Dataset) -> float | None:
    """A loop's frames per second, if it states a plausible number. Of a varying rate, it is the lowest."""

    def longest_interval() -> float:
        return max(map(float, dataset.FrameTimeVector))

    for rate in (
        lambda: 1000 / float(dataset.FrameTime),
        lambda: 1000 / longest_interval(),
        lambda: float(dataset.CineRate),
        lambda: float(dataset.RecommendedDisplayFrameRate),
    ):
        with suppress(AttributeError, TypeError, ValueError, ZeroDivisionError):
            if _FRAME_RATES[0] <= rate() <= _FRAME_RATES[1]:
                return rate()
    return None


def _ultrasound_regions(dataset: Dataset) -> Iterator[tuple[Region | None, Dataset]]:
    """Each 2-D region and its item. A region that reaches past the image's edge predates a resize, and is None."""
    height, width = dataset.get("Rows"), dataset.get("Columns")
    for item in (dataset.get("SequenceOfUltrasoundRegions") or [])[:_MAX_REGIONS]:
        corners = [item.get(f"RegionLocation{name}") for name in ("MinY0", "MaxY1", "MinX0", "MaxX1")]
        is_image = item.get("RegionSpatialFormat") == _PLANAR_REGION and item.get("RegionDataType") in _IMAGE_DATA
        if is_image and all(isinstance(value, int) for value in (height, width, *corners)):
            top, bottom, left, right = corners
            if 0 <= top < bottom <= height and 0 <= left < right <= width:
                edges = top / height, min(1, (bottom + 1) / height), left / width, min(1, (right + 1) / width)
                yield Region(*edges), item
            else:
                yield None, item


def _outer_regions(dataset: Dataset) -> tuple[Region, ...]:
    """The regions that show tissue. One inside another is a Doppler box."""
    found = [region for region, _ in _ultrasound_regions(dataset)]
    regions = {region for region in found if region} if all(found) else set()
    return tuple(
        region for region in sorted(regions) if not any(other.contains(region) for other in regions - {region})
    )


def _scales(dataset: Dataset) -> tuple[Scale, ...]:
    """The calibrated regions or, without any, the pixel spacing. The spacing at a detector is not that in the body."""
    regions = list(_ultrasound_regions(dataset))
    if not all(region for region, _ in regions):
        return ()
    scales = [
        Scale(region, 10 * spacing[0], 10 * spacing[1])
        for region, item in regions
        if region and (spacing := _positive_pair(_region_spacing(item)))
    ]
    spacing = _positive_pair(functional_group(dataset, "PixelMeasuresSequence").get("PixelSpacing"))
    if spacing == (1, 1) and tag_text(dataset, "Modality").upper() not in ("CT", "MR"):
        spacing = None  # Converters write this when they know no scale.
    return tuple(scales or ([Scale(WHOLE_IMAGE, *spacing)] if spacing else []))


def _region_spacing(item: Dataset) -> tuple[Any, Any] | None:
    """The height and width of a pixel in centimetres, in a 2-D region that is calibrated in them."""
    is_calibrated = item.get("PhysicalUnitsXDirection") == item.get("PhysicalUnitsYDirection") == _CENTIMETRES
    is_planar = item.get("RegionSpatialFormat") == _PLANAR_REGION
    return (item.get("PhysicalDeltaY"), item.get("PhysicalDeltaX")) if is_calibrated and is_planar else None


def _positive_pair(value: Any) -> tuple[float, float] | None:
    if not (isinstance(value, MultiValue | tuple) and len(value) == 2 and all(value)):
        return None
    first, second = (abs(float(number)) for number in value)
    return (first, second) if math.isfinite(first + second) else None
