"""DICOM files as a viewer would show them (PS3.3 C.7.6.3 and C.11)."""

import io
from collections.abc import Iterator, Sequence
from typing import BinaryIO

import numpy as np
from pydicom import Dataset
from pydicom.multival import MultiValue
from pydicom.pixels import apply_color_lut, iter_pixels
from pydicom.uid import DeflatedExplicitVRLittleEndian, MPEGTransferSyntaxes

from oncoflow.images.depth import rescale_to_uint8, to_eight_bits
from oncoflow.images.dicom_tags import functional_group, header_of, pixel_aspect, read_tags
from oncoflow.images.errors import NotAScan, UnreadableImage, check_size
from oncoflow.images.header import Header

# Objects that hold pixels but were computed from a scan, by modality and by the end of their SOP class UID.
_DERIVED_OBJECTS = {"SEG": "segmentation", "RTDOSE": "dose map", "66.4": "segmentation", "66.7": "segmentation",
            "481.2": "dose map", "30": "parametric map"}  # fmt: skip
_STORAGE_CLASSES = "1.2.840.10008.5.1.4.1.1."


def read_dicom(data: bytes) -> tuple[list[np.ndarray], Header, float]:
    """The frames of a DICOM file in eight bits, its header, and the height of a pixel over its width."""
    dataset = read_tags(io.BytesIO(data), with_pixels=True)
    header = scan_header(dataset)
    check_size(dataset.Columns, dataset.Rows, int(dataset.get("NumberOfFrames") or 1))
    return [_render_frame(frame, dataset) for frame in iter_pixels(dataset)], header, pixel_aspect(dataset)


def stream_frames(file: BinaryIO, dataset: Dataset, indices: Sequence[int]) -> Iterator[np.ndarray]:
    """Some frames of an open file in eight bits, given its tags. Only those frames are read."""
    if dataset.file_meta.TransferSyntaxUID == DeflatedExplicitVRLittleEndian:
        raise UnreadableImage("A deflated loop cannot be read frame by frame. Export it as JPEG or uncompressed.")
    for frame in iter_pixels(file, indices=indices, transfer_syntax_uid=dataset.file_meta.TransferSyntaxUID):
        yield _render_frame(frame, dataset)


def scan_header(dataset: Dataset) -> Header:
    """The header of an object that holds a scan. Any other object raises `UnreadableImage`."""
    if "Rows" not in dataset:
        raise UnreadableImage("The DICOM file holds no image. Send an image, not a report or an index.")
    header, sop_class = header_of(dataset), str(dataset.get("SOPClassUID")).removeprefix(_STORAGE_CLASSES)
    kind = _DERIVED_OBJECTS.get(header.modality) or _DERIVED_OBJECTS.get(sop_class)
    if kind or header.is_own_result:
        raise NotAScan(
            f"The DICOM file is a {kind or 'result of oncoflow'}, not a scan. Send the image that it was made from."
        )
    if dataset.file_meta.TransferSyntaxUID in MPEGTransferSyntaxes:
        raise UnreadableImage("The DICOM file is an MPEG video. Export it as JPEG frames or uncompressed.")
    return header


def _render_frame(frame: np.ndarray, dataset: Dataset) -> np.ndarray:
    if dataset.PhotometricInterpretation == "PALETTE COLOR":
        palette = apply_color_lut(np.arange(2 ** (8 * frame.itemsize), dtype=frame.dtype), dataset)[:, :3]
        return (palette >> 8 if palette.max() > 255 else palette).astype(np.uint8)[frame]
    if frame.ndim == 3:  # pydicom has already turned YBR into RGB.
        return to_eight_bits(frame, _stated_bits(dataset))
    padding = _padding_mask(frame, dataset)
    grey = np.zeros(frame.shape, np.uint8)
    if padding is None:
        grey = _render_grey(frame, dataset)
    elif not padding.all():
        grey[~padding] = _render_grey(frame[~padding], dataset)
    return grey


def _render_grey(stored: np.ndarray, dataset: Dataset) -> np.ndarray:
    """Apply the modality LUT or rescale, then the first VOI LUT or window, then any inversion."""
    rescale, voi = (
        functional_group(dataset, "PixelValueTransformationSequence"),
        functional_group(dataset, "FrameVOILUTSequence"),
    )
    slope, intercept = (
        _first_value(rescale.get("RescaleSlope")) or 1,
        _first_value(rescale.get("RescaleIntercept")) or 0,
    )
    centre, width = _first_value(voi.get("WindowCenter")), _first_value(voi.get("WindowWidth"))
    bits = _stated_bits(dataset)
    if modality_lut := _lookup_table(dataset, "ModalityLUTSequence", is_signed=stored.dtype.kind == "i"):
        stored, slope, intercept = _apply_lookup_table(stored, *modality_lut), 1, 0
        bits = _table_bits(modality_lut[0])
    is_inverted = dataset.PhotometricInterpretation == "MONOCHROME1" or dataset.get("PresentationLUTShape") == "INVERSE"
    if voi_lut := _lookup_table(voi, "VOILUTSequence", is_signed=stored.dtype.kind == "i" or min(slope, intercept) < 0):
        # Some devices declare 16 bits for a table that holds 12, so the depth is taken from its entries.
        values = np.rint(stored * float(slope) + intercept)
        grey = rescale_to_uint8(_apply_lookup_table(values, *voi_lut), 0, 2 ** _table_bits(voi_lut[0]) - 1)
    elif centre is not None and width is not None and width > 0:
        grey = _apply_window(stored * float(slope) + intercept, centre, width, voi.get("VOILUTFunction"))
    else:  # With no window, a rescale decides only which end is bright.
        grey, is_inverted = to_eight_bits(stored, bits), is_inverted != (slope < 0)
    return 255 - grey if is_inverted else grey


def _apply_window(values: np.ndarray, centre: float, width: float, function: str | None) -> np.ndarray:
    """pydicom's own windowing returns a range that depends on five other tags; this maps to 0-255."""
    match function:
        case "SIGMOID":
            return rescale_to_uint8(np.tanh(2 * (values - centre) / width), -1, 1)
        case "LINEAR_EXACT":
            return rescale_to_uint8(values, centre - width / 2, centre + width / 2)
        case _:
            return rescale_to_uint8(values, centre - width / 2, centre + width / 2 - 1)


def _lookup_table(dataset: Dataset, sequence: str, *, is_signed: bool) -> tuple[np.ndarray, int] | None:
    """The entries of the first table that has any, and the value that its first entry maps."""
    for item in dataset.get(sequence) or []:
        if item.get("LUTDescriptor") and (entries := item.get("LUTData")):
            count, first = item.LUTDescriptor[0] % 2**16 or 2**16, item.LUTDescriptor[1]
            if isinstance(entries, bytes):  # Entries of eight bits come one or two to a word.
                order = ">" if item.original_encoding[1] is False else "<"
                entries = np.frombuffer(entries, f"{order}u2" if len(entries) >= 2 * count else np.uint8)
            table = np.atleast_1d(entries).astype(np.uint16)[:count]
            return table, first - 2**16 if is_signed and first >= 2**15 else first
    return None


def _apply_lookup_table(values: np.ndarray, table: np.ndarray, first: int) -> np.ndarray:
    return table[(values.astype(np.int64) - first).clip(0, len(table) - 1)]


def _table_bits(table: np.ndarray) -> int:
    return max(8, int(table.max()).bit_length())


def _stated_bits(dataset: Dataset) -> int | None:
    """The bits of a sample's magnitude. None if `BitsStored` is absent or only repeats `BitsAllocated`."""
    stored = dataset.get("BitsStored")
    return stored - (dataset.get("PixelRepresentation") or 0) if stored and stored < dataset.BitsAllocated else None


def _padding_mask(frame: np.ndarray, dataset: Dataset) -> np.ndarray | None:
    """The mask of padding pixels, or None if the file declares no padding value."""
    limits = [dataset.get(name) for name in ("PixelPaddingValue", "PixelPaddingRangeLimit")]
    if not isinstance(limits[0], int):
        return None
    bounds = np.array([limit for limit in limits if isinstance(limit, int)]).astype(frame.dtype)
    return (frame >= bounds.min()) & (frame <= bounds.max())


def _first_value(value: MultiValue | float | None) -> float | None:
    first = value[0] if isinstance(value, MultiValue) else value
    return None if first in (None, "") else float(first)
