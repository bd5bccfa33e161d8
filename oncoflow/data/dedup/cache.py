"""The sketches of stored images, for finding their near-duplicates in later data. They never leave the store."""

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

FINGERPRINTS_FILE = "sketches.npy"


def write_index(folder: Path, names: Sequence[str]) -> None:
    """Record which stored image each of a folder's sketches shows."""
    (folder / _index_name()).write_text(json.dumps(names))


def load_fingerprints(store: Store, names: Collection[str], folders: Iterable[str]) -> dict[str, np.ndarray]:
    """The sketch of each stored image, from these folders of `work/` or else from the image. Lost ones are absent."""
    found: dict[str, np.ndarray] = {}

    def take(key: str) -> None:
        index = json.loads(store.read_from(key, _index_name()) or "[]")
        if wanted := {name: at for at, name in enumerate(index) if name in names and name not in found}:
            fingerprints = np.load(store.folder(key) / FINGERPRINTS_FILE, mmap_mode="r")
            found.update((name, fingerprints[at : at + 1].reshape(())) for name, at in wanted.items())

    def from_image(name: str) -> np.ndarray:
        with suppress(UnreadableImage):
            return compute_fingerprint(decode(store.read(f"images/{name}") or b"").pixels)
        return np.zeros((), FINGERPRINT)

    def build(folder: Path) -> None:
        fingerprints = new_array(folder / FINGERPRINTS_FILE, FINGERPRINT, (len(missing),))
        for at, record in enumerate(track(thread_map(from_image, missing), "Reading earlier images", len(missing))):
            fingerprints[at] = record
        fingerprints.flush()
        write_index(
            folder, [name if shape.all() else "" for name, shape in zip(missing, fingerprints["shape"], strict=True)]
        )

    for key in dict.fromkeys(filter(None, folders)):
        if len(found) < len(names):
            take(key)
    if len(found) < len(names) and (missing := sorted((set(names) - found.keys()) & set(store.names("images")))):
        key = f"work/fingerprints/{digest(missing, _index_name())[:32]}"
        store.build(key, build)
        take(key)
    return found


def _index_name() -> str:
    """Sketches by another decoder or detector are not comparable, so each version has an index of its own."""
    return f"index-{code_digest('data/dedup/fingerprint.py', 'images/*.py')[:16]}.json"
