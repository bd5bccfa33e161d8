"""What the search for near copies keeps of each picture: a small grey copy and its keypoints."""

import cv2
import numpy as np

SIDE = 192
KEYPOINTS = 128

FINGERPRINT = np.dtype(
    [
        ("grey", np.uint8, (SIDE, SIDE)),
        ("shape", np.int32, (2,)),
        ("count", np.int32),
        ("points", np.float32, (KEYPOINTS, 2)),
        ("descriptors", np.uint8, (KEYPOINTS, 128)),
    ]
)

# Mirroring a picture reverses the rows and the angles of each SIFT descriptor's 4 × 4 × 8 bins.
MIRRORED_BINS = np.arange(128).reshape(4, 4, 8)[::-1, :, -np.arange(8)].ravel()


def compute_fingerprint(pixels: np.ndarray) -> np.ndarray:
    """One `FINGERPRINT` record. The picture keeps its proportions, in the top left corner of `grey`."""
    grey = pixels if pixels.ndim == 2 else cv2.cvtColor(pixels, cv2.COLOR_RGB2GRAY)
    height, width = (max(8, round(side * SIDE / max(grey.shape))) for side in grey.shape)
    small = cv2.resize(grey, (width, height), interpolation=cv2.INTER_AREA)
    record = np.zeros((), FINGERPRINT)
    record["grey"][:height, :width] = small
    record["shape"] = small.shape
    stretched = cv2.normalize(small, np.empty_like(small), 0, 255, cv2.NORM_MINMAX)
    detector = cv2.SIFT.create(nfeatures=KEYPOINTS, contrastThreshold=0.01)
    keypoints, descriptors = detector.detectAndCompute(stretched, None)
    if count := min(len(keypoints), KEYPOINTS):
        record["count"] = count
        record["points"][:count] = [point.pt for point in keypoints[:count]]
        record["descriptors"][:count] = descriptors[:count]
    return record


def thumbnail_of(record: np.ndarray) -> np.ndarray:
    """The small grey picture in a record."""
    height, width = record["shape"]
    return np.array(record["grey"][:height, :width])
