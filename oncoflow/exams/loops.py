"""Samples a cine loop, and pools its frames into one result.

Two frames are sampled in each second, so a lesion that shows for a second is in two consecutive samples. Each such pair
is averaged, which damps a frame that only looks suspicious. Frames that show the same tissue share one weight, so a
probe that rests, or a loop that repeats, neither adds evidence nor dilutes it.
"""

from dataclasses import dataclass
from itertools import pairwise

import cv2
import numpy as np

from oncoflow.bundle.model import BundleModel
from oncoflow.bundle.pooling import Pooled, pool
from oncoflow.exams.results import Sample
from oncoflow.images.decode import DecodedImage
from oncoflow.images.errors import ImageTooLarge
from oncoflow.images.frames import FrameReader
from oncoflow.images.grey import to_grey
from oncoflow.parallel import thread_map

SAMPLES_PER_SECOND = 2
ASSUMED_FRAME_RATE = 20
MIN_SAMPLES, MAX_SAMPLES = 4, 1200

_THUMBNAIL_SIDE = 16
_SAME_TISSUE = 0.8  # The correlation of two thumbnails above which they show the same tissue.


@dataclass(frozen=True)
class LoopResult:
    """A loop's pooled result, its samples, and the numbers of the frames that decided it, the strongest first."""

    pooled: Pooled
    samples: list[Sample]
    frames: list[int]


def sampled_indices(count: int, frames_per_second: float | None) -> range:
    """The indices of the frames that are assessed."""
    step = max(1, min(int((frames_per_second or ASSUMED_FRAME_RATE) / SAMPLES_PER_SECOND + 0.01), count // MIN_SAMPLES))
    if len(indices := range(step // 2, count, step)) > MAX_SAMPLES:
        raise ImageTooLarge(f"The loop needs more than {MAX_SAMPLES:,} samples. Export one of under five minutes.")
    return indices


def assess_loop(model: BundleModel, reader: FrameReader) -> LoopResult:
    """Assess a loop's sampled frames. Only a few are in memory at a time."""
    manifest, indices = model.manifest, sampled_indices(reader.count, reader.frames_per_second)
    is_cancer = manifest.is_cancer

    def assess(frame: DecodedImage) -> tuple[np.ndarray, np.ndarray] | None:
        result = model.assess(frame.pixels, frame.header.regions)
        return None if result.status == "refused" else (result.probabilities, _thumbnail(result.cropped))

    results = dict(zip((index + 1 for index in indices), thread_map(assess, reader.read(indices)), strict=True))
    assessed = {frame: result for frame, result in results.items() if result}
    samples = [
        Sample(frame=frame, cancer_probability=result and result[0][is_cancer].sum())
        for frame, result in results.items()
    ]
    pairs: list[tuple[int, ...]] = [pair for pair in pairwise(results) if set(pair) <= assessed.keys()]
    pairs += [(frame,) for frame in sorted(assessed.keys() - {frame for pair in pairs for frame in pair})]
    probabilities = [_geometric_mean([assessed[frame][0] for frame in pair]) for pair in pairs]
    thumbnails = np.array([[assessed[pair[0]][1], assessed[pair[-1]][1]] for pair in pairs])
    pooled = pool(
        probabilities,
        manifest,
        assessed=len(assessed),
        missing=len(results) - len(assessed),
        noun="sampled frames",
        weights=1 / _similar_pairs(thumbnails) if pairs else None,
    )
    if pooled.probabilities is None:
        return LoopResult(pooled, samples, [])
    # Unless the loop shows a lesion that is ruled benign, the frames that most suggest cancer decide.
    label = int(pooled.probabilities.argmax())
    is_benign = pooled.status == "ok" and manifest.classes[label] not in (*manifest.cancer, *manifest.normal)
    deciding = np.arange(len(is_cancer)) == label if is_benign else is_cancer
    best = pairs[int(np.argmax([pair[deciding].sum() for pair in probabilities]))]
    return LoopResult(pooled, samples, sorted(best, key=lambda frame: -assessed[frame][0][deciding].sum()))


def _geometric_mean(probabilities: list[np.ndarray]) -> np.ndarray:
    mean = np.exp(np.log(np.clip(probabilities, 1e-12, 1)).mean(0))
    return mean / mean.sum()


def _thumbnail(scan: np.ndarray) -> np.ndarray:
    """A scan's coarse pattern as a unit vector, less its fall in brightness with depth, which all scans share."""
    small = cv2.resize(to_grey(scan), (_THUMBNAIL_SIDE,) * 2, interpolation=cv2.INTER_AREA).astype(np.float32)
    pattern = (small - small.mean(1, keepdims=True)).ravel()
    return pattern / (np.linalg.norm(pattern) or 1)


def _similar_pairs(thumbnails: np.ndarray) -> np.ndarray:
    """For each pair of frames, the number of pairs that show the same tissue in both, itself among them."""
    correlations = np.einsum("aek,bek->abe", thumbnails, thumbnails).min(2)
    return np.maximum(1, (correlations > _SAME_TISSUE).sum(1))
