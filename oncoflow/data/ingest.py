"""Reads every file of a source once: its digest, its picture's sketch, and whether it can be used."""

import hashlib
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np

from oncoflow.data.listing import list_images
from oncoflow.data.pseudonyms import Pseudonyms
from oncoflow.data.sketch import SKETCH, sketch
from oncoflow.data.sources import open_source
from oncoflow.data.table import Row, Table
from oncoflow.digests import code_digest, digest, file_digest
from oncoflow.errors import OncoflowError
from oncoflow.images.decode import decode, read_file
from oncoflow.images.faults import UnreadableImage
from oncoflow.parallel import thread_map
from oncoflow.progress import track
from oncoflow.store import Store
from oncoflow.study.schema import Study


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
    def sketches(self) -> np.ndarray:
        """The `SKETCH` of each row, mapped from disk."""
        return np.load(self.folder / "sketches.npy", mmap_mode="r")


def ingest(study: Study, store: Store, *, keep_files: bool = True) -> Ingested:
    """Ingest a study's data. With `keep_files`, later steps find each file in the store by its digest."""
    source = open_source(study)
    pseudonyms = Pseudonyms(store)
    table = list_images(source, study, pseudonyms)
    _check_complete(table, study)
    paths = [source.files[name] for name in sorted({n for row in table.rows for n in (row.path, *row.masks)})]
    digests = dict(zip(paths, track(thread_map(_digest, paths), "Checking files", len(paths)), strict=True))
    files = {found: path for path, found in digests.items()}
    for row in table.rows:
        row.file = digests[source.files[row.path]]
        row.masks = [digests[source.files[name]] for name in row.masks]
    table.public = study.data.public or source.published

    def scan(folder: Path) -> None:
        sketches = np.lib.format.open_memmap(folder / "sketches.npy", "w+", SKETCH, (len(table.rows),))
        cv2.setNumThreads(1)  # One picture a thread is faster than several threads a picture.
        scanned = thread_map(lambda row: _scan(row, files, pseudonyms), table.rows)
        for index, record in enumerate(track(scanned, "Reading images", len(table.rows))):
            sketches[index] = record
        sketches.flush()
        # Names count, since a renamed copy could carry identifiers in them.
        table.fingerprint = digest(sorted((Path(row.path).name, row.picture) for row in table.rows))
        table.public |= table.known is not None and table.fingerprint in table.known.fingerprints
        table.save(folder / "table.json")

    key = f"work/ingested/{digest(table, code_digest('data/*.py', 'images/*.py'))[:32]}"
    ingested = Ingested(key, store.build(key, scan))
    if keep_files:
        usable = {name for row in ingested.table.rows if row.usable for name in (row.file, *row.masks)}
        _keep(store, {name: files[name] for name in usable.difference(store.names("images"))})
    return ingested


def stored_pixels(store: Store, file: str) -> np.ndarray:
    """The picture in a file that ingestion kept."""
    data = store.read(f"images/{file}")
    if data is None:
        raise OncoflowError(f"The store has lost images/{file}. Run again to ingest it anew.")
    return decode(data).pixels


def _digest(path: Path) -> str:
    try:
        return file_digest(path)
    except OSError:
        return digest(str(path))  # `_scan` will list it as unreadable.


def _scan(row: Row, files: dict[str, Path], pseudonyms: Pseudonyms) -> np.ndarray:
    try:
        picture = decode(read_file(files[row.file]))
    except UnreadableImage as error:
        row.exclude(str(error))
        return np.zeros((), SKETCH)
    row.picture = picture.digest
    row.height, row.width = picture.pixels.shape[:2]
    row.colour = picture.pixels.ndim == 3
    row.patients = list(dict.fromkeys(row.patients + pseudonyms.patient(picture.patient)))
    try:
        fits = all(decode(read_file(files[mask])).pixels.shape[:2] == (row.height, row.width) for mask in row.masks)
    except UnreadableImage:
        fits = False
    if not fits:
        row.masks = []
        row.remark("Its mask is unreadable or of another size, and is not used.")
    return sketch(picture.pixels)


def _keep(store: Store, files: dict[str, Path]) -> None:
    def keep(name: str) -> None:
        data = read_file(files[name])
        if hashlib.sha256(data).hexdigest() != name:
            raise OncoflowError("A file changed while it was being read. Run again once the data is at rest.")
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
