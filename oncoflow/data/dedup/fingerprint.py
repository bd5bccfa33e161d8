"""An image's fingerprint for near-duplicate search: a greyscale thumbnail and its SIFT keypoints."""

from typing import Protocol

import cv2
import numpy as np

from oncoflow.images.grey import to_grey

THUMBNAIL_SIZE = 192
KEYPOINTS = 128

FINGERPRINT = np.dtype(
    [
        ("grey", np.uint8, (THUMBNAIL_SIZE, THUMBNAIL_SIZE)),
        ("shape", np.int32, (2,)),
        ("count", np.int32),
        ("points", np.float32, (KEYPOINTS, 2)),
        ("descriptors", np.uint8, (KEYPOINTS, 128)),
    ]
)

# Mirroring an image reverses the rows and the angles of each SIFT descriptor's 4 × 4 × 8 bins.
MIRRORED_BINS = np.arange(128).reshape(4, 4, 8)[::-1, :, -np.arange(8)].ravel()


class Fingerprints(Protocol):
    """A sequence of `FINGERPRINT` records, which need not be in memory."""

    def __len__(self) -> int: ...
    def __getitem__(self, index: int, /) -> np.ndarray: ...


def compute_fingerprint(pixels: np.ndarray) -> np.ndarray:
    """One `FINGERPRINT` record. The thumbnail keeps the image's aspect ratio, in the top left corner of `grey`."""
    grey = to_grey(pixels)
    height, width = (max(8, round(length * THUMBNAIL_SIZE / max(grey.shape))) for length in grey.shape)
    small = cv2.resize(grey, (width, height), interpolation=cv2.INTER_AREA)
    fingerprint = np.zeros((), FINGERPRINT)
    fingerprint["grey"][:height, :width] = small
    fingerprint["shape"] = small.shape
    stretched = cv2.normalize(small, np.empty_like(small), 0, 255, cv2.NORM_MINMAX)
    detector = cv2.SIFT.create(nfeatures=KEYPOINTS, contrastThreshold=0.01)
    keypoints, descriptors = detector.detectAndCompute(stretched, None)
    if count := min(len(keypoints), KEYPOINTS):
        fingerprint["count"] = count
        fingerprint["points"][:count] = [point.pt for point in keypoints[:count]]
        fingerprint["descriptors"][:count] = descriptors[:count]
    return fingerprint


def thumbnail_of(fingerprint: np.ndarray) -> np.ndarray:
    """The greyscale thumbnail in a fingerprint."""
    height, width = fingerprint["shape"]
    return np.array(fingerprint["grey"][:height, :width])


def reoriented(image: np.ndarray, orientation: int) -> np.ndarray:
    """The image in one of eight orientations: 0 to 3 are quarter turns, and 4 to 7 mirror it first."""
    return np.ascontiguousarray(np.rot90(image[:, ::-1] if orientation >= 4 else image, orientation % 4))
