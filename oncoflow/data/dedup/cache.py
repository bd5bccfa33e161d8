"""Fingerprints in the store, for finding near-duplicates in this and in later data.

A fingerprint holds an image's thumbnail and keypoints, so it never leaves the store.
"""

from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np

from oncoflow.array_file import ArrayFile
from oncoflow.artifacts.record import Record
from oncoflow.data.dedup.fingerprint import FINGERPRINT, compute_fingerprint
from oncoflow.digests import code_digest, digest
from oncoflow.files import new_array
from oncoflow.images.decode import decode
from oncoflow.images.errors import UnreadableImage
from oncoflow.parallel import thread_map
from oncoflow.progress import track
from oncoflow.store import Store

FINGERPRINTS_FILE = "fingerprints.npy"  # One `FINGERPRINT` record for each image.

Place = tuple[str, int]
"""The key of a folder in the store, and a position in its file of fingerprints."""


class StoredFingerprints:
    """A sequence of fingerprints, each of which is read when it is asked for."""

    def __init__(self, store: Store, places: Sequence[Place]) -> None:
        self._store, self.places, self._files = store, places, dict[str, ArrayFile]()

    def __len__(self) -> int:
        return len(self.places)

    def __getitem__(self, index: int) -> np.ndarray:
        key, position = self.places[index]
        if key not in self._files:
            self._files[key] = ArrayFile(self._store.readers(key)[FINGERPRINTS_FILE])
        return self._files[key][position]

    def __iter__(self) -> Iterator[np.ndarray]:
        return map(self.__getitem__, range(len(self)))

    def subset(self, indices: Iterable[int]) -> "StoredFingerprints":
        """These of the fingerprints, in this order."""
        return StoredFingerprints(self._store, [self.places[index] for index in indices])


class _Index(Record):
    """The stored name of each of a folder's images, and where its fingerprint is, as an index into `folders`."""

    folders: list[str]
    images: list[tuple[str, int, int]]


def write_index(folder: Path, names: Sequence[str], places: Sequence[Place]) -> None:
    """Record where the fingerprint of each of some stored images is."""
    numbers = {key: number for number, key in enumerate(dict.fromkeys(key for key, _ in places))}
    images = [(name, numbers[key], position) for name, (key, position) in zip(names, places, strict=True)]
    _Index(folders=list(numbers), images=images).save(folder / _index_name())


def read_index(store: Store, key: str) -> list[tuple[str, Place]] | None:
    """What `write_index` recorded in a folder, or None if it or any of its fingerprints is absent."""
    store.keep_from_gc(key)
    if not (text := store.read_from(key, _index_name())):
        return None
    index = _Index.model_validate_json(text)
    for folder in index.folders:
        store.keep_from_gc(folder)
    if not all(map(store.has_folder, index.folders)):
        return None
    return [(name, (index.folders[number], position)) for name, number, position in index.images]


def load_fingerprints(
    store: Store, names: Collection[str], folders: Iterable[str]
) -> tuple[list[str], StoredFingerprints]:
    """The stored images in `names` that are not lost, and their fingerprints.

    Each is found through one of `folders`, under `work/`, or else computed from the image.
    """
    places: dict[str, Place] = {}

    def load_from(key: str) -> None:
        for name, place in read_index(store, key) or ():
            if name in names:
                places.setdefault(name, place)

    def from_image(name: str) -> np.ndarray:
        with suppress(UnreadableImage):
            return compute_fingerprint(decode(store.read(f"images/{name}") or b"").pixels)
        return np.zeros((), FINGERPRINT)

    def build(folder: Path) -> None:
        fingerprints = new_array(folder / FINGERPRINTS_FILE, FINGERPRINT, (len(missing),))
        for position, fingerprint in enumerate(
            track(thread_map(from_image, missing), "Reading earlier images", len(missing))
        ):
            fingerprints[position] = fingerprint
        fingerprints.flush()
        readable = [name if shape.all() else "" for name, shape in zip(missing, fingerprints["shape"], strict=True)]
        write_index(folder, readable, [(key, position) for position in range(len(missing))])

    for key in dict.fromkeys(filter(None, folders)):
        if len(places) < len(names):
            load_from(key)
    if len(places) < len(names) and (missing := sorted((set(names) - places.keys()) & set(store.names("images")))):
        key = f"work/fingerprints/{digest(missing, _index_name())[:32]}"
        store.build(key, build)
        load_from(key)
    return list(places), StoredFingerprints(store, list(places.values()))


def _index_name() -> str:
    """The index's file name. It depends on the code, since fingerprints by other decoders or detectors differ."""
    return f"index-{code_digest('data/dedup/cache.py', 'data/dedup/fingerprint.py', 'images/*.py')[:16]}.json"
