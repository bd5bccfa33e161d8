"""DICOM exams of phantoms."""

from datetime import date

import numpy as np
from pydicom.uid import UltrasoundImageStorage, UltrasoundMultiFrameImageStorage, generate_uid

from tests.support import dicom, phantom, region

SIZE = (150, 180)


def scan(seed=0, label="benign"):
    return phantom(seed, label)[: SIZE[0], : SIZE[1]]


def ultrasound(pixels, study="1", side="L", mm=0.2, **tags):
    """A still, or with a first axis of frames a loop, of the patient and the study with this number."""
    height, width = pixels.shape[-2:]
    calibrated = region(0, 0, width, height)
    calibrated.update({"PhysicalUnitsXDirection": 3, "PhysicalUnitsYDirection": 3, "RegionFlags": 0})
    calibrated.update({"PhysicalDeltaX": mm / 10, "PhysicalDeltaY": mm / 10})
    defaults = {
        "SOPClassUID": UltrasoundMultiFrameImageStorage if pixels.ndim == 3 else UltrasoundImageStorage,
        "Modality": "US",
        "PatientID": f"MRN{study}",
        "PatientName": "Roe^Jane",
        "AccessionNumber": f"A{study}",
        "StudyDate": f"{date.today():%Y%m%d}",
        "StudyInstanceUID": generate_uid(entropy_srcs=["study", str(study)]),
        "SeriesInstanceUID": generate_uid(entropy_srcs=["series", str(study), side]),
        "ImageLaterality": side,
        "SequenceOfUltrasoundRegions": [calibrated],
    }
    return dicom(pixels, **defaults | ({"FrameTime": 33.3} if pixels.ndim == 3 else {}) | tags)


def loop(*stretches):
    """Frames that show each still for its number of frames, with a little noise."""
    frames = np.concatenate([np.repeat(still[None], count, 0) for still, count in stretches])
    return (frames + np.random.default_rng(0).integers(-2, 3, frames.shape, np.int16)).clip(0, 255).astype(np.uint8)
