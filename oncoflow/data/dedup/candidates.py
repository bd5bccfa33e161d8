"""Finds candidate near-duplicates: for each image, the few others that are worth a full comparison.

A fingerprint holds an image's greyscale thumbnail and its SIFT keypoints.
"""

from collections.abc import Sequence

import cv2
import numpy as np
from scipy import sparse

from oncoflow.data.dedup.fingerprint import MIRRORED_BINS, thumbnail_of

_THUMBNAIL_SIZE = 16
_THUMBNAIL_CANDIDATES = 3
_KEYPOINT_CANDIDATES = 3
_MIN_VOTES = 4
_BLOCK_SIZE = 1024

Fingerprints = np.ndarray | Sequence[np.ndarray]
Pairs = dict[tuple[int, int], int | None]


def reoriented(image: np.ndarray, orientation: int) -> np.ndarray:
    """The image in one of eight orientations: 0 to 3 are quarter turns, and 4 to 7 mirror it first."""
    return np.ascontiguousarray(np.rot90(image[:, ::-1] if orientation >= 4 else image, orientation % 4))


def candidate_pairs(fingerprints: Fingerprints, others: Fingerprints | None = None) -> Pairs:
    """Candidate pairs (i, j), where i indexes `fingerprints` and j indexes `others` or, if None, a later fingerprint.

    A pair with similar thumbnails maps to the orientation of i that matches j. Any other pair maps to None.
    """
    if not (len(fingerprints) > 1 if others is None else len(fingerprints) and len(others)):
        return {}
    return dict.fromkeys(_keypoint_pairs(fingerprints, others)) | _thumbnail_pairs(fingerprints, others)


def _thumbnail_pairs(fingerprints: Fingerprints, others: Fingerprints | None) -> Pairs:
    """Nearest neighbours among thumbnails. These find near-duplicates of smooth images with few keypoints."""
    oriented = _oriented_thumbnails(fingerprints)
    targets = oriented[0] if others is None else _oriented_thumbnails(others)[0]
    pairs: Pairs = {}
    for start in range(0, len(fingerprints), _BLOCK_SIZE):
        similarity = oriented[0, start : start + _BLOCK_SIZE] @ targets.T
        for thumbnails in oriented[1:]:
            np.maximum(similarity, thumbnails[start : start + _BLOCK_SIZE] @ targets.T, out=similarity)
        if others is None:
            np.fill_diagonal(similarity[:, start:], -1)
        for row, scores in enumerate(similarity, start):
            for other in np.argpartition(-scores, min(_THUMBNAIL_CANDIDATES, len(scores) - 1))[
                :_THUMBNAIL_CANDIDATES
            ].tolist():
                if others is not None or other != row:
                    i, j = (row, other) if others is not None else sorted((row, other))
                    pairs[i, j] = int((oriented[:, i] @ targets[j]).argmax())
    return pairs


def _oriented_thumbnails(fingerprints: Fingerprints) -> np.ndarray:
    thumbnails = np.stack([_thumbnail(thumbnail_of(fingerprint)) for fingerprint in fingerprints], axis=-1)
    return np.stack([reoriented(thumbnails, orientation).reshape(-1, len(fingerprints)).T for orientation in range(8)])


def _thumbnail(grey: np.ndarray) -> np.ndarray:
    small = cv2.resize(grey.astype(np.float32), (_THUMBNAIL_SIZE,) * 2, interpolation=cv2.INTER_AREA)
    detail = small - cv2.GaussianBlur(small, (0, 0), 2)
    return detail / (np.linalg.norm(detail) + 1e-6)


def _keypoint_pairs(fingerprints: Fingerprints, others: Fingerprints | None) -> list[tuple[int, int]]:
    """Each keypoint votes for the images that hold its nearest neighbours. This finds crops and rotations."""
    image_indices, descriptors = _keypoints(fingerprints)
    target_indices, targets = (image_indices, descriptors) if others is None else _keypoints(others)
    if min(len(descriptors), len(targets)) < 8:
        return []
    cv2.setRNGSeed(0)
    index = cv2.flann.Index(targets, {"algorithm": 1, "trees": 2})
    neighbours, _ = index.knnSearch(descriptors, 4, params={"checks": 32})
    voters, voted = np.repeat(image_indices, 4), target_indices[np.asarray(neighbours, np.int32).ravel()]
    weights = (voters != voted) | (others is not None)
    shape = len(fingerprints), len(fingerprints if others is None else others)
    votes = sparse.csr_array((weights.astype(np.int32), (voters, voted)), shape=shape)
    votes = (votes + votes.T).tocsr() if others is None else votes * 2
    pairs = []
    for row in range(len(fingerprints)):
        span = slice(votes.indptr[row], votes.indptr[row + 1])
        counts, columns = votes.data[span], votes.indices[span]
        best = np.argsort(-counts, kind="stable")[:_KEYPOINT_CANDIDATES]
        pairs += [(row, int(column)) for column in columns[best[counts[best] >= _MIN_VOTES]]]
    return [(min(pair), max(pair)) for pair in pairs] if others is None else pairs


def _keypoints(fingerprints: Fingerprints) -> tuple[np.ndarray, np.ndarray]:
    """The image index and the descriptor of every keypoint."""
    image_indices = np.repeat(np.arange(len(fingerprints)), [int(fingerprint["count"]) for fingerprint in fingerprints])
    return image_indices, np.concatenate(
        [_mirror_invariant(fingerprint["descriptors"][: fingerprint["count"]]) for fingerprint in fingerprints]
    )


def _mirror_invariant(descriptors: np.ndarray) -> np.ndarray:
    """Half-length descriptors that are the same for a patch and its mirror image."""
    upper = np.sqrt(descriptors[:, :64], dtype=np.float32)
    lower = np.sqrt(descriptors[:, MIRRORED_BINS[:64]], dtype=np.float32)
    return upper + lower
