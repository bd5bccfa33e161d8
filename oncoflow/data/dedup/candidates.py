"""Finds candidate near-duplicates: for each image, the few others that are worth a full comparison.

A fingerprint holds an image's greyscale thumbnail and its SIFT keypoints. FAISS indexes both.
"""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Self, cast

import cv2
import faiss
import numpy as np

from oncoflow.data.dedup.fingerprint import KEYPOINTS, MIRRORED_BINS, Fingerprints, reoriented, thumbnail_of
from oncoflow.progress import track

_THUMBNAIL_SIZE = 16
_DESCRIPTOR_SIZE = 64
_CANDIDATES = 3
_NEIGHBOURS = 4
_MIN_VOTES = 2
_BLOCK_IMAGES = 256
# Up to these numbers of images, comparing with everything is quicker than training an index.
_EXACT_KEYPOINT_IMAGES, _EXACT_THUMBNAIL_IMAGES = 200, 4000
_FILES = "keypoints.faiss", "thumbnails.faiss"

Candidates = dict[int, int | None]
"""Maps an indexed image to the orientation of the query whose thumbnail resembles it, or to None."""


class NeighbourIndex:
    """Images, numbered in the order in which they were added. It takes about 5 kB of memory for each."""

    def __init__(self, keypoints: faiss.Index, thumbnails: faiss.Index) -> None:
        self._keypoints, self._thumbnails = keypoints, thumbnails

    @classmethod
    def of(cls, fingerprints: Fingerprints) -> Self:
        """An index of some images, with cells that suit their number."""
        index = cls(_keypoint_index(fingerprints), _thumbnail_index(fingerprints))
        index.add(fingerprints)
        return index

    @classmethod
    def load(cls, folder: Path) -> Self:
        """The index that `save` wrote."""
        return cls(*(faiss.read_index(str(folder / name)) for name in _FILES))

    def save(self, folder: Path) -> None:
        """Write the index into a folder."""
        for index, name in zip((self._keypoints, self._thumbnails), _FILES, strict=True):
            faiss.write_index(index, str(folder / name))

    def __len__(self) -> int:
        return self._thumbnails.ntotal

    def add(self, fingerprints: Fingerprints) -> None:
        """Add images."""
        for block in track(_blocks(fingerprints), "Indexing images", math.ceil(len(fingerprints) / _BLOCK_IMAGES)):
            images, descriptors = _keypoints(block)
            self._keypoints.add_with_ids(descriptors, len(self) + images)
            self._thumbnails.add(_thumbnails(block).reshape(len(block), -1))

    def candidates(self, queries: Fingerprints, own_numbers: Sequence[int] = ()) -> Iterator[Candidates]:
        """The candidates of each query. `own_numbers` keeps queries that are in the index from finding themselves."""
        numbers = iter(own_numbers)
        for block in _blocks(queries):
            for votes, by_thumbnail in zip(self._votes(block), self._similar_thumbnails(block), strict=True):
                for found in (votes, by_thumbnail):
                    found.pop(-1, None)  # FAISS pads its results with -1.
                votes.pop(own := next(numbers, -1), None)
                by_thumbnail.pop(own, None)
                voted = [image for image, count in votes.most_common(_CANDIDATES) if count >= _MIN_VOTES]
                yield dict.fromkeys(voted) | dict(list(by_thumbnail.items())[:_CANDIDATES])

    def _votes(self, block: list[np.ndarray]) -> Iterator[Counter[int]]:
        """Each keypoint votes for the images that hold its nearest neighbours. This finds crops and rotations."""
        images, descriptors = _keypoints(block)
        found = self._keypoints.search(descriptors, _NEIGHBOURS, params=_search_settings(self._keypoints))[1]
        for voted in np.split(found, np.searchsorted(images, range(1, len(block)))):
            yield Counter(voted.T.ravel().tolist())  # Among equal counts, nearer neighbours come first.

    def _similar_thumbnails(self, block: list[np.ndarray]) -> Iterator[dict[int, int]]:
        """The nearest thumbnails first, each with its orientation. These find smooth images with few keypoints."""
        thumbnails = np.moveaxis(_thumbnails(block), 0, -1)
        oriented = np.stack([reoriented(thumbnails, orientation) for orientation in range(8)])
        queries = np.moveaxis(oriented, -1, 0).reshape(8 * len(block), -1)
        results = self._thumbnails.search(queries, _NEIGHBOURS, params=_search_settings(self._thumbnails))
        for distances, images in zip(*(result.reshape(len(block), -1) for result in results), strict=True):
            orientations: dict[int, int] = {}
            for rank in np.argsort(distances, kind="stable").tolist():
                orientations.setdefault(int(images[rank]), rank // _NEIGHBOURS)
            yield orientations


def _keypoint_index(fingerprints: Fingerprints) -> faiss.Index:
    """An inverted multi-index, whose number of cells grows with the images, so that a search takes a constant time."""
    if len(fingerprints) > _EXACT_KEYPOINT_IMAGES:
        bits = min(10, round(math.log2(len(fingerprints) * KEYPOINTS / 8) / 2))
        if len(descriptors := _keypoints(_sample(fingerprints, 2**bits))[1]) >= 2**bits:
            index = cast(faiss.IndexIVF, faiss.index_factory(_DESCRIPTOR_SIZE, f"IMI2x{bits},SQ4"))
            clustering = cast(faiss.MultiIndexQuantizer, faiss.downcast_index(index.quantizer)).pq.cp
            clustering.niter, clustering.min_points_per_centroid, clustering.max_points_per_centroid = 6, 1, 64
            index.by_residual = False
            index.train(descriptors)
            return index
    return faiss.index_factory(_DESCRIPTOR_SIZE, "IDMap,Flat")


def _thumbnail_index(fingerprints: Fingerprints) -> faiss.Index:
    if len(fingerprints) <= _EXACT_THUMBNAIL_IMAGES:
        return faiss.IndexFlatL2(_THUMBNAIL_SIZE**2)
    cells = 2 * math.isqrt(len(fingerprints))
    index = cast(faiss.IndexIVF, faiss.index_factory(_THUMBNAIL_SIZE**2, f"IVF{cells},SQ8"))
    index.cp.min_points_per_centroid, index.by_residual = 1, False
    thumbnails = np.concatenate([_thumbnails([fingerprints[n]]) for n in _spread(len(fingerprints), 20 * cells)])
    index.train(thumbnails.reshape(len(thumbnails), -1))
    return index


def _search_settings(index: faiss.Index) -> faiss.SearchParameters | None:
    """The cells to visit, and a limit on the entries, since a scanner's lettering puts very many in one cell."""
    if not isinstance(index, faiss.IndexIVF):
        return None
    settings = faiss.SearchParametersIVF()
    settings.nprobe, settings.max_codes = (8, 384) if index.d == _DESCRIPTOR_SIZE else (4, 4096)
    return settings


def _spread(length: int, count: int) -> list[int]:
    return np.unique(np.linspace(0, length - 1, count, dtype=int)).tolist()


def _sample(fingerprints: Fingerprints, count: int) -> list[np.ndarray]:
    return [fingerprints[index] for index in _spread(len(fingerprints), count)]


def _blocks(fingerprints: Fingerprints) -> Iterator[list[np.ndarray]]:
    for start in range(0, len(fingerprints), _BLOCK_IMAGES):
        yield [fingerprints[index] for index in range(start, min(start + _BLOCK_IMAGES, len(fingerprints)))]


def _thumbnails(block: list[np.ndarray]) -> np.ndarray:
    """The detail in a tiny copy of each image, scaled to unit length."""

    def detail(grey: np.ndarray) -> np.ndarray:
        small = cv2.resize(grey.astype(np.float32), (_THUMBNAIL_SIZE,) * 2, interpolation=cv2.INTER_AREA)
        small = cv2.subtract(small, cv2.GaussianBlur(small, (0, 0), 2))
        # A flat image is put far from all others. At the origin it would be nearer to each than most images are.
        return small / norm if (norm := np.linalg.norm(small)) > 1e-3 else np.full_like(small, 1 / _THUMBNAIL_SIZE)

    return np.stack([detail(thumbnail_of(fingerprint)) for fingerprint in block])


def _keypoints(block: list[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """The image index of every keypoint, and a half-length descriptor that is the same for its mirror image."""
    images = np.repeat(np.arange(len(block)), [int(fingerprint["count"]) for fingerprint in block])
    full = np.concatenate([fingerprint["descriptors"][: fingerprint["count"]] for fingerprint in block])
    roots = np.sqrt(full, dtype=np.float32)
    return images, roots[:, :_DESCRIPTOR_SIZE] + roots[:, MIRRORED_BINS[:_DESCRIPTOR_SIZE]]
