"""DICOM files as a viewer would show them."""

import io
import logging
import warnings

import numpy as np
import pydicom
from pydicom.multival import MultiValue
from pydicom.pixels import apply_color_lut, apply_modality_lut, apply_voi, iter_pixels

from oncoflow.images.depth import to_eight_bits, to_unit_range
from oncoflow.images.faults import UnreadableImage, check_size

# pydicom quotes tag values, patient names among them, when it finds them malformed.
logging.getLogger("pydicom").disabled = True
warnings.filterwarnings("ignore", module="pydicom")


def read_dicom(data: bytes) -> tuple[list[np.ndarray], str]:
    """The frames of a DICOM file in eight bits, and its patient id."""
    dataset = pydicom.dcmread(io.BytesIO(data))
    if "Rows" not in dataset:
        raise UnreadableImage("The DICOM file holds no picture. Send an image, not a report or an index.")
    check_size(dataset.Columns, dataset.Rows, int(dataset.get("NumberOfFrames") or 1))
    return [_shown(frame, dataset) for frame in iter_pixels(dataset)], str(dataset.get("PatientID") or "")


def _shown(frame: np.ndarray, dataset: pydicom.Dataset) -> np.ndarray:
    if dataset.PhotometricInterpretation == "PALETTE COLOR":
        return to_eight_bits(apply_color_lut(frame, dataset))
    if frame.ndim == 3:  # pydicom has already turned YBR into RGB.
        return to_eight_bits(frame)
    grey = _windowed(frame, dataset)
    return 255 - grey if dataset.PhotometricInterpretation == "MONOCHROME1" else grey


def _windowed(frame: np.ndarray, dataset: pydicom.Dataset) -> np.ndarray:
    """Apply the first lookup table or window of the file (DICOM PS3.3 C.11.2), if it has one."""
    if dataset.get("VOILUTSequence"):
        bits = dataset.VOILUTSequence[0].LUTDescriptor[2]
        values = np.rint(apply_modality_lut(frame, dataset)).astype(np.int32)
        return to_unit_range(apply_voi(values, dataset), 0, 2**bits - 1)
    centre, width = (_first(dataset.get(name)) for name in ("WindowCenter", "WindowWidth"))
    if centre is None or width is None or width <= 0:
        return to_eight_bits(frame)
    # pydicom's own windowing returns a range that depends on five other tags; this maps to 0-255.
    values = apply_modality_lut(frame, dataset)
    match dataset.get("VOILUTFunction"):
        case "SIGMOID":
            return to_unit_range(np.tanh(2 * (values - centre) / width), -1, 1)
        case "LINEAR_EXACT":
            return to_unit_range(values, centre - width / 2, centre + width / 2)
        case _:
            return to_unit_range(values, centre - width / 2, centre + width / 2 - 1)


def _first(value: MultiValue | float | None) -> float | None:
    first = value[0] if isinstance(value, MultiValue) else value
    return None if first in (None, "") else float(first)
