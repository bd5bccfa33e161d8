"""Which pairs of pictures are worth a close comparison: a few for each picture."""

from collections.abc import Sequence

import cv2
import numpy as np
from scipy import sparse

from oncoflow.data.dedup.fingerprint import MIRRORED_BINS, thumbnail_of

_THUMBNAIL = 16
_BY_LOOK = 3
_BY_KEYPOINTS = 3
_MIN_VOTES = 4
_BLOCK = 1024

Fingerprints = np.ndarray | Sequence[np.ndarray]
Pairs = dict[tuple[int, int], int | None]


def reoriented(image: np.ndarray, turn: int) -> np.ndarray:
    """One of the eight ways to mirror and quarter-turn a picture."""
    return np.ascontiguousarray(np.rot90(image[:, ::-1] if turn >= 4 else image, turn % 4))


def candidate_pairs(fingerprints: Fingerprints, others: Fingerprints | None = None) -> Pairs:
    """Pairs (i, j) of a sketch and one of `others` or, without those, a later sketch.

    Where the two look alike as a whole, the pair has the turn of i that matches j.
    """
    if not (len(fingerprints) > 1 if others is None else len(fingerprints) and len(others)):
        return {}
    return dict.fromkeys(_sharing_keypoints(fingerprints, others)) | _looking_alike(fingerprints, others)


def _looking_alike(fingerprints: Fingerprints, others: Fingerprints | None) -> Pairs:
    """Nearest neighbours among thumbnails. These find copies of smooth pictures with few keypoints."""
    turns = _turned_thumbnails(fingerprints)
    targets = turns[0] if others is None else _turned_thumbnails(others)[0]
    pairs: Pairs = {}
    for start in range(0, len(fingerprints), _BLOCK):
        similarity = turns[0, start : start + _BLOCK] @ targets.T
        for thumbnails in turns[1:]:
            np.maximum(similarity, thumbnails[start : start + _BLOCK] @ targets.T, out=similarity)
        if others is None:
            np.fill_diagonal(similarity[:, start:], -1)
        for row, scores in enumerate(similarity, start):
            for other in np.argpartition(-scores, min(_BY_LOOK, len(scores) - 1))[:_BY_LOOK].tolist():
                if others is not None or other != row:
                    i, j = (row, other) if others is not None else sorted((row, other))
                    pairs[i, j] = int((turns[:, i] @ targets[j]).argmax())
    return pairs


def _turned_thumbnails(fingerprints: Fingerprints) -> np.ndarray:
    thumbnails = np.stack([_thumbnail(thumbnail_of(record)) for record in fingerprints], axis=-1)
    return np.stack([reoriented(thumbnails, turn).reshape(-1, len(fingerprints)).T for turn in range(8)])


def _thumbnail(grey: np.ndarray) -> np.ndarray:
    small = cv2.resize(grey.astype(np.float32), (_THUMBNAIL,) * 2, interpolation=cv2.INTER_AREA)
    detail = small - cv2.GaussianBlur(small, (0, 0), 2)
    return detail / (np.linalg.norm(detail) + 1e-6)


def _sharing_keypoints(fingerprints: Fingerprints, others: Fingerprints | None) -> list[tuple[int, int]]:
    """Each keypoint votes for the pictures of its nearest neighbours. These find crops and rotations."""
    owners, keys = _keypoints(fingerprints)
    target_owners, targets = (owners, keys) if others is None else _keypoints(others)
    if min(len(keys), len(targets)) < 8:
        return []
    cv2.setRNGSeed(0)
    index = cv2.flann.Index(targets, {"algorithm": 1, "trees": 2})
    neighbours, _ = index.knnSearch(keys, 4, params={"checks": 32})
    voters, voted = np.repeat(owners, 4), target_owners[np.asarray(neighbours, np.int32).ravel()]
    weights = (voters != voted) | (others is not None)
    shape = len(fingerprints), len(fingerprints if others is None else others)
    votes = sparse.csr_array((weights.astype(np.int32), (voters, voted)), shape=shape)
    votes = (votes + votes.T).tocsr() if others is None else votes * 2
    pairs = []
    for row in range(len(fingerprints)):
        span = slice(votes.indptr[row], votes.indptr[row + 1])
        counts, columns = votes.data[span], votes.indices[span]
        best = np.argsort(-counts, kind="stable")[:_BY_KEYPOINTS]
        pairs += [(row, int(column)) for column in columns[best[counts[best] >= _MIN_VOTES]]]
    return [(min(pair), max(pair)) for pair in pairs] if others is None else pairs


def _keypoints(fingerprints: Fingerprints) -> tuple[np.ndarray, np.ndarray]:
    """The picture and the descriptor of every keypoint."""
    owners = np.repeat(np.arange(len(fingerprints)), [int(record["count"]) for record in fingerprints])
    return owners, np.concatenate([_mirror_blind(record["descriptors"][: record["count"]]) for record in fingerprints])


def _mirror_blind(descriptors: np.ndarray) -> np.ndarray:
    """Half-length descriptors that are the same for a patch and its mirror image."""
    upper = np.sqrt(descriptors[:, :64], dtype=np.float32)
    lower = np.sqrt(descriptors[:, MIRRORED_BINS[:64]], dtype=np.float32)
    return upper + lower
