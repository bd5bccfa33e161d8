"""Segments (outlines) the lesions in an image, with a decoder on the features of a model's last stage.

A stage is a network. The first sees the whole image, and any second one a region of interest (ROI) around the lesion.
"""

from collections.abc import Sequence
from pathlib import Path

import cv2
import numpy as np

from oncoflow.bundle.graph import Graph
from oncoflow.bundle.roi import Roi
from oncoflow.bundle.stages import ForwardPass, Stage
from oncoflow.images.preprocess import CropWindow
from oncoflow.images.resize import resize_map

_MAX_LESIONS = 3
# A further lesion is outlined only where the first stage gives it this probability, and it has this share of the
# main lesion's area.
_FURTHER_PROBABILITY, _FURTHER_AREA = 0.8, 0.1


class Outliner:
    """The decoder in a folder, which reads the features of the stage with the given index."""

    def __init__(self, folder: Path, stages: Sequence[Stage], index: int) -> None:
        self._decoder, self._stage, self._index = Graph(folder), stages[index], index

    def probabilities(self, image: np.ndarray, forward: ForwardPass) -> np.ndarray:
        """A map over a preprocessed image that is above one half inside each lesion. There is always one."""
        output = forward.stages[self._index]
        main = self._decode(image, output.roi, output.features)
        lesions = _strongest_part(main)
        if not self._stage.is_roi:
            return np.maximum(lesions, _parts_above(main, _FURTHER_AREA * (lesions > 0.5).sum()))
        coarse = np.asarray(forward.stages[self._index - 1].lesion_logits).mean(0)
        smallest = _FURTHER_AREA * (lesions > 0.5).sum()
        for roi in _further_rois(coarse, lesions > 0.5)[: _MAX_LESIONS - 1]:
            features = self._stage.model(self._stage.shown(image, roi))["features"]
            found = self._decode(image, roi, features)
            part = _strongest_part(found)
            if found.max() > _FURTHER_PROBABILITY and ((part > 0.5) & (lesions <= 0.5)).sum() >= smallest:
                lesions = np.maximum(lesions, part)
        return lesions

    def _decode(self, image: np.ndarray, roi: Roi, features: np.ndarray) -> np.ndarray:
        """The decoder's probabilities, in their place on the whole image."""
        (channels, *_), grey_shape = self._decoder.input_shapes  # Any later channels come from tuned blocks.
        grey = resize_map(self._stage.shown(image, roi).mean(2), grey_shape)
        logits = self._decoder(features[:channels], grey)["outline_logits"]
        return roi.to_image(1 / (1 + np.exp(-logits.clip(-30, 30))), len(image))


def to_stored_mask(probabilities: np.ndarray, window: CropWindow, shape: Sequence[int]) -> np.ndarray:
    """A map over a model's input as a mask of the stored image, whose pixels need not be square."""
    full = window.map_to_image(probabilities)
    return (full if full.shape == tuple(shape) else resize_map(full, shape)) > 0.5


def _strongest_part(probabilities: np.ndarray) -> np.ndarray:
    """The connected component with the most probability. A faint map is first scaled up, so that it has one."""
    raised = probabilities * max(1, 0.625 / max(float(probabilities.max()), 1e-12))
    count, parts = cv2.connectedComponents((raised > 0.5).astype(np.uint8))
    if count == 1:
        return raised
    return _only(raised, parts, [1 + int(np.bincount(parts.ravel(), raised.ravel())[1:].argmax())])


def _parts_above(probabilities: np.ndarray, area: float) -> np.ndarray:
    """The confident connected components of at least this area."""
    count, parts = cv2.connectedComponents((probabilities > 0.5).astype(np.uint8))
    kept = [
        part
        for part in range(1, count)
        if (inside := parts == part).sum() >= area and probabilities[inside].mean() > _FURTHER_PROBABILITY
    ]
    return _only(probabilities, parts, kept)


def _only(probabilities: np.ndarray, parts: np.ndarray, kept: list[int]) -> np.ndarray:
    """A map without its other parts. The values around a part stay, since its edge is interpolated from them."""
    return np.where(np.isin(parts, [0, *kept]), probabilities, 0)


def _further_rois(coarse_logits: np.ndarray, outlined: np.ndarray) -> list[Roi]:
    """A region around each confident peak of the first stage's lesion map that is apart from the outlined lesion."""
    count, parts = cv2.connectedComponents((coarse_logits > 0).astype(np.uint8))
    covered = resize_map(outlined, parts.shape) > 0
    threshold = np.log(_FURTHER_PROBABILITY / (1 - _FURTHER_PROBABILITY))
    maps = [np.where(parts == part, coarse_logits, -50) for part in range(1, count) if not covered[parts == part].any()]
    return [Roi.locate(logits[None]) for logits in sorted(maps, key=np.max, reverse=True) if logits.max() > threshold]
