"""Cached fingerprints of stored images, for finding their near-duplicates in later data.

A fingerprint holds an image's thumbnail and keypoints, so it never leaves the store.
"""

import json
from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np

from oncoflow.data.dedup.fingerprint import FINGERPRINT, compute_fingerprint
from oncoflow.digests import code_digest, digest
from oncoflow.files import new_array
from oncoflow.images.decode import decode
from oncoflow.images.errors import UnreadableImage
from oncoflow.parallel import thread_map
from oncoflow.progress import track
from oncoflow.store import Store

FINGERPRINTS_FILE = "fingerprints.npy"  # One `FINGERPRINT` record for each image.


def write_index(folder: Path, names: Sequence[str]) -> None:
    """Record which stored image each of a folder's fingerprints belongs to."""
    (folder / _index_name()).write_text(json.dumps(names))


def load_fingerprints(store: Store, names: Collection[str], folders: Iterable[str]) -> dict[str, np.ndarray]:
    """The fingerprint of each stored image in `names`.

    It is read from one of `folders`, under `work/`, or else computed from the image. Lost images are left out.
    """
    loaded: dict[str, np.ndarray] = {}

    def load_from(key: str) -> None:
        store.keep_from_gc(key)
        index = json.loads(store.read_from(key, _index_name()) or "[]")
        if wanted := {name: position for position, name in enumerate(index) if name in names and name not in loaded}:
            fingerprints = np.load(store.folder(key) / FINGERPRINTS_FILE, mmap_mode="r")
            loaded.update(
                (name, fingerprints[position : position + 1].reshape(())) for name, position in wanted.items()
            )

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
        write_index(
            folder, [name if shape.all() else "" for name, shape in zip(missing, fingerprints["shape"], strict=True)]
        )

    for key in dict.fromkeys(filter(None, folders)):
        if len(loaded) < len(names):
            load_from(key)
    if len(loaded) < len(names) and (missing := sorted((set(names) - loaded.keys()) & set(store.names("images")))):
        key = f"work/fingerprints/{digest(missing, _index_name())[:32]}"
        store.build(key, build)
        load_from(key)
    return loaded


def _index_name() -> str:
    """The index's file name. It depends on the code, since fingerprints by other decoders or detectors differ."""
    return f"index-{code_digest('data/dedup/fingerprint.py', 'images/*.py')[:16]}.json"
