"""Reads every file of a source once: its digest, its picture's sketch, and whether it can be used."""

import hashlib
import io
import json
from collections import Counter
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np
from PIL import Image

from oncoflow.artifacts.table import Row, Table, UnusedInput
from oncoflow.data.dedup.cache import FINGERPRINTS_FILE, write_index
from oncoflow.data.dedup.fingerprint import FINGERPRINT, compute_fingerprint
from oncoflow.data.labels.listing import list_images
from oncoflow.data.labels.masks import looks_like_mask
from oncoflow.data.labels.modalities import exclude_other_modalities
from oncoflow.data.labels.patients import identify_patients
from oncoflow.data.sources.locations import with_revealed
from oncoflow.data.sources.source import open_source
from oncoflow.digests import code_digest, digest, file_digest
from oncoflow.errors import OncoflowError
from oncoflow.files import new_array
from oncoflow.images.decode import DecodedImage, decode, read_file
from oncoflow.images.errors import UnreadableImage
from oncoflow.images.header import Header
from oncoflow.parallel import thread_map
from oncoflow.progress import track
from oncoflow.store import Store
from oncoflow.store.pseudonyms import Pseudonyms
from oncoflow.study.schema import Study

_BLACK = 4
_SOURCES = "sources.json"
_INGESTION_CODE = ("artifacts/table.py", "data/ingest.py", "data/dedup/*.py", "data/labels/*.py", "images/*.py")


@dataclass(frozen=True)
class Ingested:
    """The result of ingestion: a table, and for each of its rows a sketch."""

    key: str
    folder: Path

    @property
    def table(self) -> Table:
        """A fresh copy of the table."""
        return Table.load(self.folder / "table.json")

    @property
    def fingerprints(self) -> np.ndarray:
        """The `FINGERPRINT` of each row, mapped from disk."""
        return np.load(self.folder / FINGERPRINTS_FILE, mmap_mode="r")


def ingest(study: Study, store: Store, *, keep_files: bool = True) -> Ingested:
    """Ingest a study's data. With `keep_files`, later steps find each picture in the store by its row's `stored`."""
    source, pseudonyms = open_source(with_revealed(study, store)), Pseudonyms(store)
    table, patients = list_images(source, study, pseudonyms)
    _check_complete(table, study)
    names = sorted({name for row in table.rows for name in (row.path, *row.masks)})
    found = thread_map(lambda name: _digest(source.files[name]), names)
    digests = dict(zip(names, track(found, "Checking files", len(names)), strict=True))
    ids, code = pseudonyms.of("ids", digest(patients)), code_digest(*_INGESTION_CODE)
    key = f"work/ingested/{digest(table, digests, ids, study.modality, study.data.modalities, code)[:32]}"

    def build(folder: Path) -> None:
        scanner = _Scanner(source.files, digests)
        fingerprints = new_array(folder / FINGERPRINTS_FILE, FINGERPRINT, (len(table.rows),))
        cv2.setNumThreads(1)  # One picture a thread is faster than several threads a picture.
        for index, record in enumerate(track(thread_map(scanner.scan, table.rows), "Reading images", len(table.rows))):
            fingerprints[index] = record
        fingerprints.flush()
        scanner.finish(table, study)
        table.findings += identify_patients(table.rows, patients, scanner.headers, pseudonyms)
        # Names count, since a renamed copy could carry identifiers in them.
        table.key, table.digest = key, digest(sorted((Path(row.path).name, row.pixel_digest) for row in table.rows))
        for info in table.sources.values():
            info.public |= info.known is not None and table.digest in info.known.fingerprints
        table.save(folder / "table.json")
        write_index(folder, [row.stored for row in table.rows])
        (folder / _SOURCES).write_text(json.dumps(scanner.sources))

    ingested = Ingested(key, store.build(key, build))
    if keep_files:
        usable = {name for row in ingested.table.rows if row.usable for name in (row.stored, *row.masks)}
        sources = json.loads((ingested.folder / _SOURCES).read_bytes())
        _keep(store, {name: source.files[sources[name]] for name in usable.difference(store.names("images"))})
    return ingested


def _digest(path: Path) -> str:
    try:
        return file_digest(path)
    except OSError:
        return digest(str(path))  # The scanner will list it as unreadable.


class _Scanner:
    """Decodes each row's files. A file with metadata is stored as its pixels alone, under their digest."""

    def __init__(self, files: Mapping[str, Path], digests: Mapping[str, str]) -> None:
        self._files, self._digests = files, digests
        self._like_masks: set[str] = set()
        self._unused_masks: set[str] = set()
        self.headers: dict[str, Header] = {}
        self.sources: dict[str, str] = {}

    def scan(self, row: Row) -> np.ndarray:
        """Fill in a row, and return its sketch."""
        row.file, masks, row.masks = self._digests[row.path], row.masks, []
        try:
            picture, row.stored = self._read(row.path)
        except UnreadableImage as error:
            row.exclude(str(error))
            self._unused_masks.update(masks)
            return np.zeros((), FINGERPRINT)
        row.pixel_digest, self.headers[row.path] = picture.digest, picture.header
        row.height, row.width = picture.pixels.shape[:2]
        row.colour = picture.pixels.ndim == 3
        if picture.pixels.max() < _BLACK or (picture.pixels == picture.pixels[0, 0]).all():
            row.exclude("The picture is blank.")
        elif looks_like_mask(picture.pixels):
            self._like_masks.add(row.path)
        with suppress(UnreadableImage):
            read = [self._read(name) for name in masks]
            if all(mask.stored_shape in (picture.stored_shape, (row.height, row.width)) for mask, _ in read):
                row.masks = [stored for _, stored in read]
        if masks and not row.masks:
            row.remark("Its mask is unreadable or of another size, and is not used.")
            self._unused_masks.update(masks)
        return compute_fingerprint(picture.pixels)

    def finish(self, table: Table, study: Study) -> None:
        """Exclude what only the whole table shows to be out of place."""
        reason = "It is a mask that is unreadable, or whose image is unreadable or of another size."
        table.unused += [UnusedInput(path=name, reason=reason) for name in sorted(self._unused_masks)]
        usable = [row for row in table.rows if row.usable]
        like_masks = [row for row in usable if row.path in self._like_masks]
        for row in like_masks if len(like_masks) < 0.9 * len(usable) else []:  # Otherwise they are the data.
            row.exclude("It has only a few flat levels, like a mask. To use it as one, name it <image>_mask.")
        exclude_other_modalities(table.rows, self.headers, study)

    def _read(self, name: str) -> tuple[DecodedImage, str]:
        picture = decode(read_file(self._files[name]))
        stored = picture.digest if picture.has_metadata else self._digests[name]
        self.sources[stored] = name
        return picture, stored


def _keep(store: Store, files: dict[str, Path]) -> None:
    def keep(name: str) -> None:
        data = read_file(files[name])
        if hashlib.sha256(data).hexdigest() != name:
            if (picture := decode(data)).digest != name:
                raise OncoflowError("A file changed while it was being read. Run again once the data is at rest.")
            Image.fromarray(picture.pixels).save(buffer := io.BytesIO(), "PNG", compress_level=1)
            data = buffer.getvalue()
        store.create(f"images/{name}", data)

    for _ in track(thread_map(keep, files, 8), "Copying to the store", len(files)):
        pass


def _check_complete(table: Table, study: Study) -> None:
    known = table.known
    if known is None or study.data.partial:
        return
    found = Counter(row.label for row in table.rows)
    short = [
        f"{found[label]} of {count} {label}"
        for label, count in known.counts.items()
        if label in study.classes and found[label] < count
    ]
    if len(table.rows) < known.images or short:
        raise OncoflowError(
            f"This copy of {known.title} is incomplete: it has {len(table.rows):,} of {known.images:,} images"
            f"{''.join(f', {part}' for part in short)}. Fetch the rest from {known.homepage}, or accept it "
            "with --set data.partial=true."
        )
