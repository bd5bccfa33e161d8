"""Which pairs of pictures are worth a close comparison: a few for each picture."""

import cv2
import numpy as np
from scipy import sparse

from oncoflow.data.sketch import MIRRORED_BINS, grey_of

_THUMBNAIL = 16
_BY_LOOK = 3
_BY_KEYPOINTS = 3
_MIN_VOTES = 4
_BLOCK = 1024


def turned(image: np.ndarray, turn: int) -> np.ndarray:
    """One of the eight ways to mirror and quarter-turn a picture."""
    return np.ascontiguousarray(np.rot90(image[:, ::-1] if turn >= 4 else image, turn % 4))


def candidate_pairs(sketches: np.ndarray) -> dict[tuple[int, int], int | None]:
    """Pairs (i, j) with i < j. Where they look alike as a whole, the turn of i that matches j."""
    if len(sketches) < 2:
        return {}
    return dict.fromkeys(_sharing_keypoints(sketches)) | _looking_alike(sketches)


def _looking_alike(sketches: np.ndarray) -> dict[tuple[int, int], int]:
    """Nearest neighbours among thumbnails. These find copies of smooth pictures with few keypoints."""
    thumbnails = np.stack([_thumbnail(grey_of(record)) for record in sketches], axis=-1)
    turns = np.stack([turned(thumbnails, turn).reshape(-1, len(sketches)).T for turn in range(8)])
    pairs = {}
    for start in range(0, len(sketches), _BLOCK):
        likeness = turns[0, start : start + _BLOCK] @ turns[0].T
        for others in turns[1:]:
            np.maximum(likeness, turns[0, start : start + _BLOCK] @ others.T, out=likeness)
        np.fill_diagonal(likeness[:, start:], -1)
        for row, scores in enumerate(likeness, start):
            for other in np.argpartition(-scores, min(_BY_LOOK, len(scores) - 1))[:_BY_LOOK]:
                if other != row:
                    i, j = sorted((row, int(other)))
                    pairs[i, j] = int((turns[:, i] @ turns[0, j]).argmax())
    return pairs


def _thumbnail(grey: np.ndarray) -> np.ndarray:
    small = cv2.resize(grey.astype(np.float32), (_THUMBNAIL,) * 2, interpolation=cv2.INTER_AREA)
    detail = small - cv2.GaussianBlur(small, (0, 0), 2)
    return detail / (np.linalg.norm(detail) + 1e-6)


def _sharing_keypoints(sketches: np.ndarray) -> list[tuple[int, int]]:
    """Each keypoint votes for the pictures of its nearest neighbours. These find crops and rotations."""
    owners = np.repeat(np.arange(len(sketches)), sketches["count"])
    if len(owners) < 8:
        return []
    keys = np.concatenate([_mirror_blind(record["descriptors"][: record["count"]]) for record in sketches])
    cv2.setRNGSeed(0)
    index = cv2.flann.Index(keys, {"algorithm": 1, "trees": 2})
    neighbours, _ = index.knnSearch(keys, 4, params={"checks": 32})
    voters, voted = np.repeat(owners, 4), owners[np.asarray(neighbours, np.int32).ravel()]
    votes = sparse.csr_array(((voters != voted).astype(np.int32), (voters, voted)), shape=(len(sketches),) * 2)
    votes = (votes + votes.T).tocsr()
    pairs = []
    for row in range(len(sketches)):
        span = slice(votes.indptr[row], votes.indptr[row + 1])
        counts, others = votes.data[span], votes.indices[span]
        best = np.argsort(-counts, kind="stable")[:_BY_KEYPOINTS]
        pairs += [(min(row, int(j)), max(row, int(j))) for j in others[best[counts[best] >= _MIN_VOTES]]]
    return pairs


def _mirror_blind(descriptors: np.ndarray) -> np.ndarray:
    """Half-length descriptors that are the same for a patch and its mirror image."""
    upper = np.sqrt(descriptors[:, :64], dtype=np.float32)
    lower = np.sqrt(descriptors[:, MIRRORED_BINS[:64]], dtype=np.float32)
    return upper + lower
