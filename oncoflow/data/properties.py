"""Decodes and measures image files, and caches the results by content, so that a later ingestion reads only new files.

Each image file, with its masks, yields `ImageProperties` and a fingerprint, which holds the thumbnail and keypoints by
which near-duplicates are found. Both are stored in shards under `work/properties/`.
"""

import json
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import batched
from pathlib import Path

import cv2
import numpy as np
from pydantic import TypeAdapter

from oncoflow.artifacts.table import Marks, Row
from oncoflow.data.dedup.cache import FINGERPRINTS_FILE, Place
from oncoflow.data.dedup.fingerprint import FINGERPRINT, compute_fingerprint
from oncoflow.data.labels.masks import looks_like_mask
from oncoflow.data.screens import ScreenSettings, measure_screen
from oncoflow.data.sources.frames import read_image, split_frame
from oncoflow.data.sources.locations import store_cipher
from oncoflow.data.sources.s3_files import prefetch
from oncoflow.digests import code_digest, digest
from oncoflow.files import new_array
from oncoflow.images.decode import DecodedImage
from oncoflow.images.errors import UnreadableImage
from oncoflow.images.header import WHOLE_IMAGE, Header, Region
from oncoflow.parallel import thread_map
from oncoflow.progress import track
from oncoflow.store import Store

SHARD_IMAGES = 1024

_AREA, _KEYS_FILE, _PROPERTIES_FILE = "work/properties", "keys.json", "properties.encrypted"
_BLACK_LEVEL = 4
_CODE = (
    "data/properties.py",
    "data/screens.py",
    "data/dedup/fingerprint.py",
    "data/labels/masks.py",
    "data/sources/frames.py",
)


@dataclass(slots=True)
class ImageProperties:
    """The fields of a `Row` that come from its files. `error` says why the image is unreadable, if it is.

    `scan` is the part of the image that shows tissue. `masks` is empty if any of them is unreadable or of another size.
    """

    error: str = ""
    stored: str = ""
    masks: tuple[str, ...] = ()
    pixel_digest: str = ""
    height: int = 0
    width: int = 0
    colour: bool = False
    header: Header = field(default_factory=Header)
    scan: Region = WHOLE_IMAGE
    marks: Marks = field(default_factory=Marks)
    is_blank: bool = False
    is_mask_like: bool = False


_SHARD = TypeAdapter(list[ImageProperties | None])


class PropertyReader:
    """Reads the properties of one source's images. `digests` holds the digest of each of its `files`.

    New shards wait in `scratch` until `publish`, so that nothing of an erased patient enters the store.
    """

    def __init__(
        self,
        files: Mapping[str, Path],
        digests: Mapping[str, str],
        screens: ScreenSettings,
        store: Store,
        scratch: Path,
    ) -> None:
        self._files, self._digests, self._screens, self._store, self._scratch = files, digests, screens, store, scratch
        # DICOM headers hold patient ids, so properties are stored encrypted. Another key must not find them.
        self._cipher, code = store_cipher(store, "properties"), code_digest("images/*.py", *_CODE)
        self._prefix = f"{_AREA}/{digest(screens, code, self._cipher.encrypt(b'key', None).hex())[:12]}-"
        self._properties: dict[str, ImageProperties] = {}
        self._places: dict[str, Place] = {}
        self._new_shards: list[Sequence[str]] = []
        self._keys: list[str] = []

    def read(self, rows: Sequence[Row]) -> list[ImageProperties]:
        """The properties of each row, from the cache or else from its files."""
        self._keys = [
            digest([(self._digests[name], split_frame(name)[1]) for name in (row.path, *row.masks)])[:32]
            for row in rows
        ]
        missing = dict(zip(self._keys, rows, strict=True))
        self._load_cached(missing)
        prefetch(self._files[name] for row in missing.values() for name in (row.path, *row.masks))
        cv2.setNumThreads(1)  # One thread per image is faster than several threads per image.
        results = iter(track(thread_map(self._measure_files, missing.values()), "Reading images", len(missing)))
        for number, keys in enumerate(batched(missing, SHARD_IMAGES, strict=False)):
            (folder := self._scratch / str(number)).mkdir()
            fingerprints = new_array(folder / FINGERPRINTS_FILE, FINGERPRINT, (len(keys),))
            for position, key in enumerate(keys):
                self._properties[key], fingerprints[position] = next(results)
            fingerprints.flush()
            self._new_shards.append(keys)
        next(results, None)  # This ends the progress report and the threads.
        return [self._properties[key] for key in self._keys]

    def publish(self, kept_rows: Collection[int]) -> list[Place]:
        """Store the new properties of some of the rows, given by index, and return the places of their fingerprints."""
        kept = {self._keys[index] for index in kept_rows}
        for number, keys in enumerate(self._new_shards):
            folder = self._scratch / str(number)
            fingerprints = np.load(folder / FINGERPRINTS_FILE, mmap_mode="r+")
            fingerprints[[key not in kept for key in keys]] = np.zeros((), FINGERPRINT)
            fingerprints.flush()
            names = [key if key in kept else "" for key in keys]
            entries = [self._properties[key] if key else None for key in names]
            (folder / _KEYS_FILE).write_text(json.dumps(names))
            (folder / _PROPERTIES_FILE).write_bytes(self._cipher.encrypt(_SHARD.dump_json(entries), None))
            shard = self._prefix + digest(names)[:24]
            self._store.ensure(shard, folder.replace)
            self._places |= {key: (shard, position) for position, key in enumerate(keys)}
        return [self._places[self._keys[index]] for index in kept_rows]

    def _load_cached(self, missing: dict[str, Row]) -> None:
        """Load the cached properties of some rows, and remove those rows."""
        for shard, keys in self._shards():
            if not missing.keys().isdisjoint(keys):
                self._store.keep_from_gc(shard)
                if encrypted := self._store.read_from(shard, _PROPERTIES_FILE):
                    entries = _SHARD.validate_json(self._cipher.decrypt(encrypted, None))
                    for position, (key, entry) in enumerate(zip(keys, entries, strict=True)):
                        if entry and missing.pop(key, None):
                            self._properties[key], self._places[key] = entry, (shard, position)

    def _shards(self) -> Iterator[tuple[str, list[str]]]:
        shards = self._store.keys_starting(self._prefix)
        return thread_map(lambda key: (key, json.loads(self._store.read_from(key, _KEYS_FILE) or "[]")), shards, 8)

    def _measure_files(self, row: Row) -> tuple[ImageProperties, np.ndarray]:
        try:
            image, stored = self._decode(row.path)
        except UnreadableImage as error:
            return ImageProperties(error=str(error)), np.zeros((), FINGERPRINT)
        pixels, header = image.pixels, replace(image.header, scales=())
        found = ImageProperties(stored=stored, pixel_digest=image.digest, colour=pixels.ndim == 3, header=header)
        found.height, found.width = pixels.shape[:2]
        found.scan, found.marks = measure_screen(pixels, header.regions, self._screens)
        found.is_blank = bool(pixels.max() < _BLACK_LEVEL or (pixels == pixels[0, 0]).all())
        found.is_mask_like = not found.is_blank and bool(looks_like_mask(pixels))
        with suppress(UnreadableImage):
            masks = [self._decode(name) for name in row.masks]
            if all(mask.stored_shape in (image.stored_shape, pixels.shape[:2]) for mask, _ in masks):
                found.masks = tuple(name for _, name in masks)
        return found, compute_fingerprint(pixels)

    def _decode(self, name: str) -> tuple[DecodedImage, str]:
        """An image, and the name of its copy in the store. A file with metadata is stored as its pixels alone."""
        image = read_image(self._files[name], name)
        return image, image.digest if image.has_metadata else self._digests[name]
