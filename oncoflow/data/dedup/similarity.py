"""Detects near-duplicates from pixels alone.

Two images are near-duplicates if, once aligned, their fine detail correlates over a large shared
area, and in its middle. Matching keypoints are not enough: calipers, rulers and lettering match in
unrelated scans, and so does a scanner's whole border.

Each image is given as a fingerprint, which holds its greyscale thumbnail and its SIFT keypoints.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, NamedTuple

import cv2
import numpy as np

from oncoflow.data.dedup.fingerprint import MIRRORED_BINS, Fingerprints, reoriented, thumbnail_of
from oncoflow.parallel import thread_map
from oncoflow.progress import track

if TYPE_CHECKING:
    from oncoflow.data.dedup.candidates import Candidates, NeighbourIndex

MIN_SIMILARITY = 0.3
_STRONG_SIMILARITY = 0.6
_SHIFTS = ((0, 6), (2, 6), (4, 4), (6, 2), (6, 0), (6, -2), (4, -4), (2, -6))
_MAX_SHIFTED_RATIO = 0.4
_LOWE_RATIO = 0.85
_ROUNDING_ERROR = 0.01  # Of a squared distance in float32. Without it, one of two exact matches could seem nearer.
_MIN_INLIERS = 5
_MIN_OVERLAP = 0.4
_MAX_ZOOM = 3.0
_MIRROR = 4  # The orientation that is a left-right flip.
_CORRELATION_WINDOW = (15, 15)
_MIN_TEXTURE = 0.1
_IDENTICAL_CORRELATION, _UNRELATED_CORRELATION = 0.9, 0.35
_MIN_BORDER_SHARE, _MAX_UNRELATED_SHARE = 0.05, 0.2


class DuplicatePair(NamedTuple):
    """Two rows that show the same scene, and the correlation of their detail."""

    first: int
    second: int
    similarity: float


def find_near_duplicates(fingerprints: Fingerprints, others: Fingerprints | None = None) -> list[DuplicatePair]:
    """The near-duplicates among fingerprints of distinct images or, given `others`, between the two sets."""
    from oncoflow.data.dedup.candidates import NeighbourIndex  # It imports FAISS, which most commands do not need.

    targets = fingerprints if others is None else others
    if not (len(fingerprints) and len(targets)):
        return []
    own_numbers = range(len(fingerprints) if others is None else 0)
    pairs = matches(NeighbourIndex.of(targets), fingerprints, targets.__getitem__, own_numbers)
    if others is None:
        pairs = [DuplicatePair(min(pair[:2]), max(pair[:2]), pair.similarity) for pair in pairs]
    return sorted({pair[:2]: pair for pair in pairs}.values())


def matches(
    index: "NeighbourIndex",
    queries: Fingerprints,
    indexed: Callable[[int], np.ndarray | None],
    own_numbers: Sequence[int] = (),
) -> list[DuplicatePair]:
    """Pairs of a query's position and the number of an indexed image that is its near-duplicate.

    `indexed` gives the fingerprint with a number, or None to skip it. `own_numbers` are those of queries in the index.
    """

    def unseen_candidates() -> Iterator[tuple[int, "Candidates"]]:
        # The pairs that were tried from one side, until their other side's turn comes.
        tried: dict[int, set[int]] = defaultdict(set)
        for position, candidates in enumerate(index.candidates(queries, own_numbers)):
            if own_numbers:
                own = own_numbers[position]
                earlier = tried.pop(own, ())
                candidates = {other: turn for other, turn in candidates.items() if other not in earlier}
                for other in candidates:
                    if other > own:
                        tried[other].add(own)
            yield position, candidates

    def compare(item: tuple[int, "Candidates"]) -> list[DuplicatePair]:
        position, query = item[0], queries[item[0]]
        return [
            DuplicatePair(position, number, score)
            for number, orientation in item[1].items()
            if (other := indexed(number)) is not None
            and (score := similarity(query, other, orientation)) >= MIN_SIMILARITY
        ]

    found = track(thread_map(compare, unseen_candidates()), "Looking for near-duplicates", len(queries))
    return [pair for pairs in found for pair in pairs]


def similarity(first: np.ndarray, second: np.ndarray, orientation: int | None) -> float:
    """The correlation of two fingerprints under the first alignment that reaches `MIN_SIMILARITY`, or else the best."""
    best = 0.0
    for moving, transform in _alignments(first, second, orientation):
        best = max(best, _correlation(moving, thumbnail_of(second), transform))
        if best >= MIN_SIMILARITY:
            break
    return best


def _alignments(
    first: np.ndarray, second: np.ndarray, orientation: int | None
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Orientations of the first thumbnail, each with an affine transform that may align it with the second."""
    grey = thumbnail_of(first)
    if orientation is not None:
        moving = reoriented(grey, orientation)
        scale_y, scale_x = second["shape"] / np.array(moving.shape)
        yield moving, np.array([[scale_x, 0, (scale_x - 1) / 2], [0, scale_y, (scale_y - 1) / 2]])
    if min(first["count"], second["count"]) < _MIN_INLIERS:
        return
    points, descriptors = first["points"][: first["count"]], _root_sift(first)
    targets = _root_sift(second)
    for mirrored in (False, True):
        if mirrored:
            grey, descriptors = reoriented(grey, _MIRROR), descriptors[:, MIRRORED_BINS]
            points = points * (-1, 1) + (grey.shape[1] - 1, 0)
        nearest, distinct = _nearest(descriptors, targets)
        if len(np.unique(nearest[distinct])) < _MIN_INLIERS:
            continue
        matches = points[distinct].astype(np.float32), second["points"][nearest[distinct]]
        transform, inliers = cv2.estimateAffine2D(*matches, ransacReprojThreshold=2.5, maxIters=300)
        if transform is not None and inliers.sum() >= _MIN_INLIERS and np.isfinite(transform).all():
            longest, shortest = np.linalg.svd(transform[:, :2], compute_uv=False)
            if longest < min(_MAX_ZOOM, 2 * shortest) and shortest > 1 / _MAX_ZOOM:
                yield grey, transform


def _nearest(descriptors: np.ndarray, targets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each descriptor's nearest target, and whether that passes Lowe's ratio test against the second nearest."""
    squared = np.vecdot(descriptors, descriptors)[:, None] + np.vecdot(targets, targets) - 2 * (descriptors @ targets.T)
    rows, nearest = np.arange(len(squared)), squared.argmin(1)
    least = np.maximum(squared[rows, nearest], _ROUNDING_ERROR)
    squared[rows, nearest] = np.inf
    return nearest, least < _LOWE_RATIO**2 * squared.min(1)


def _root_sift(fingerprint: np.ndarray) -> np.ndarray:
    return np.sqrt(fingerprint["descriptors"][: fingerprint["count"]], dtype=np.float32)


def _correlation(moving: np.ndarray, fixed: np.ndarray, transform: np.ndarray) -> float:
    zoom = abs(np.linalg.det(transform[:, :2]))
    if zoom > 1:  # Compare at the coarser of the two scales, where both have the detail.
        moving, fixed, transform, zoom = fixed, moving, cv2.invertAffineTransform(transform), 1 / zoom
    size = fixed.shape[::-1]
    warped = cv2.warpAffine(moving, transform, size, borderMode=cv2.BORDER_REPLICATE)
    shared = cv2.warpAffine(np.ones_like(moving), transform, size, flags=cv2.INTER_NEAREST) > 0
    if shared.sum() < _MIN_OVERLAP * min(fixed.size, moving.size * zoom):
        return 0.0
    details = _detail(warped) * shared, _detail(fixed) * shared
    a, b = (detail / (np.linalg.norm(detail) + 1e-6) for detail in details)
    correlation = float((a * b).sum())
    if correlation >= MIN_SIMILARITY and _share_only_a_border(*details, shared):
        return 0.0
    if MIN_SIMILARITY <= correlation < _STRONG_SIMILARITY:
        # Two frames of one scan correlate weakly, but so do the edges of two people's bones.
        # Edges still correlate when one is shifted along them; shared texture does not.
        shifted = max(float((np.roll(a, shift, axis=(0, 1)) * b).sum()) for shift in _SHIFTS)
        if shifted > correlation * _MAX_SHIFTED_RATIO:
            return 0.0
    return correlation


def _share_only_a_border(first: np.ndarray, second: np.ndarray, shared: np.ndarray) -> bool:
    """Whether part of two aligned images is identical while much of their middle is unrelated."""
    energies = [cv2.blur(detail * detail, _CORRELATION_WINDOW) for detail in (first, second)]
    local = cv2.blur(first * second, _CORRELATION_WINDOW) / np.sqrt(np.abs(energies[0] * energies[1]) + 1e-6)
    textured = (np.minimum(*energies) > _MIN_TEXTURE) & shared
    left, top, width, height = cv2.boundingRect(shared.astype(np.uint8))
    middle = np.s_[top + height // 5 : top + height * 4 // 5, left + width // 5 : left + width * 4 // 5]
    has_border = (textured & (local > _IDENTICAL_CORRELATION)).sum() > _MIN_BORDER_SHARE * textured.sum()
    return bool(
        has_border
        and (textured & (local < _UNRELATED_CORRELATION))[middle].sum() > _MAX_UNRELATED_SHARE * textured[middle].sum()
    )


def _detail(grey: np.ndarray) -> np.ndarray:
    """The band-passed image, with local contrast normalised so that faint texture counts as much as borders or text."""
    image = grey.astype(np.float32)
    band = cv2.GaussianBlur(image, (0, 0), 1) - cv2.GaussianBlur(image, (0, 0), 3)
    return band / (np.sqrt(np.abs(cv2.blur(band * band, (11, 11)))) + 0.5)
