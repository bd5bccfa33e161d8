"""Reads every file of a source once, to check that it is usable and to compute its digest and fingerprint.

A fingerprint holds the thumbnail and keypoints by which near-duplicates are found.
"""

import hashlib
import io
import json
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path

import cv2
import numpy as np
from PIL import Image

from oncoflow.artifacts.table import UNNAMED_SOURCE, Correction, Row, Table, UnusedInput
from oncoflow.data.dedup.cache import FINGERPRINTS_FILE, write_index
from oncoflow.data.dedup.fingerprint import FINGERPRINT, compute_fingerprint
from oncoflow.data.erasures import ERASED, ErasureLog
from oncoflow.data.labels.combine import combine_sources
from oncoflow.data.labels.corrections import apply_corrections
from oncoflow.data.labels.listing import list_images
from oncoflow.data.labels.masks import looks_like_mask
from oncoflow.data.labels.modalities import exclude_other_modalities
from oncoflow.data.labels.patients import identify_patients
from oncoflow.data.screens import PREVIEWS_FILE, ScreenSettings, measure_screen, write_previews
from oncoflow.data.sheets.corrections import read_corrections
from oncoflow.data.sheets.reader import MAX_BYTES
from oncoflow.data.sources.fetch import fetch_file
from oncoflow.data.sources.frames import read_image, split_frame
from oncoflow.data.sources.locations import decrypt_address, with_decrypted_locations
from oncoflow.data.sources.source import open_source
from oncoflow.data.tables import TABLE_FILE, keep_table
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

_BLACK_LEVEL = 4
_ORIGINAL_PATHS = "sources.json"
_INGESTION_CODE = (
    "artifacts/table.py",
    "data/ingest.py",
    "data/dedup/*.py",
    "data/labels/*.py",
    "data/screens.py",
    "data/sources/frames.py",
    "images/*.py",
)


@dataclass(frozen=True)
class Ingested:
    """The result of ingestion: a table, and a fingerprint for each of its rows."""

    key: str
    folder: Path
    corrections: Sequence[Correction] = ()

    @property
    def table(self) -> Table:
        """A fresh copy of the table, with the corrections applied."""
        table = Table.load(self.folder / TABLE_FILE)
        if self.corrections:
            apply_corrections(table, self.corrections)
        return table

    @property
    def fingerprints(self) -> np.ndarray:
        """The `FINGERPRINT` of each row, memory-mapped from disk."""
        return np.load(self.folder / FINGERPRINTS_FILE, mmap_mode="r")

    @property
    def previews(self) -> dict[str, str]:
        """Pictures of some images that have burnt-in calipers or text, by pixel digest."""
        return json.loads((self.folder / PREVIEWS_FILE).read_bytes())


def ingest(study: Study, store: Store, *, keep_files: bool = True) -> Ingested:
    """Ingest a study's data. With `keep_files`, each usable image is copied to the store as `images/<row.stored>`."""
    sheet = study.data.corrections and fetch_file(decrypt_address(study.data.corrections, store), MAX_BYTES)
    corrections = read_corrections(sheet, study.classes) if sheet else []
    erasures, parts = ErasureLog(store), {}
    for name in study.data.sources or [""]:
        with _naming_source(name):
            parts[name] = _ingest_source(study.with_only_source(name) if name else study, name, store, erasures)
    ingested = _combined({name: part for name, (part, _) in parts.items()}, store) if name else parts[""][0]
    if keep_files:
        keep_table(store, ingested.table)  # First, so that `oncoflow erase` can find every image in the store.
        for name, (part, files) in parts.items():
            with _naming_source(name):
                _copy_to_store(store, files, part)
    return replace(ingested, corrections=corrections)


@contextmanager
def _naming_source(name: str) -> Iterator[None]:
    try:
        yield
    except OncoflowError as error:
        if not name:
            raise
        message = str(error).replace("--set data.", f"--set data.sources.{name}.")
        message = message.replace("with --data", f"with --data {name}=SRC")
        raise type(error)(f"In the source {name}: {message}", private=error.private) from None


def _combined(parts: Mapping[str, Ingested], store: Store) -> Ingested:
    key = f"work/ingested/{digest([(name, part.key) for name, part in parts.items()])[:32]}"

    def build(folder: Path) -> None:
        table = combine_sources({name: part.table for name, part in parts.items()}, Pseudonyms(store))
        table.key, start = key, 0
        fingerprints = new_array(folder / FINGERPRINTS_FILE, FINGERPRINT, (len(table.rows),))
        for part in parts.values():
            fingerprints[start : (start := start + len(part.fingerprints))] = part.fingerprints
        fingerprints.flush()
        table.save(folder / TABLE_FILE)
        write_index(folder, [row.stored for row in table.rows])
        previews = {name: picture for part in parts.values() for name, picture in part.previews.items()}
        (folder / PREVIEWS_FILE).write_text(json.dumps(previews))

    return Ingested(key, store.build(key, build))


def _ingest_source(study: Study, name: str, store: Store, erasures: ErasureLog) -> tuple[Ingested, Mapping[str, Path]]:
    """The result for the source of this name, and its files."""
    source, pseudonyms = open_source(with_decrypted_locations(study, store)), Pseudonyms(store)
    table, patients = list_images(source, study, pseudonyms)
    _check_complete(table, study)
    paths = sorted({path for row in table.rows for path in (row.path, *row.masks)})
    files = sorted({source.files[path] for path in paths})
    by_file = dict(zip(files, track(thread_map(_digest, files), "Checking files", len(files)), strict=True))
    digests = {path: by_file[source.files[path]] for path in paths}
    patients_digest, code = pseudonyms.of("ids", digest(patients)), code_digest(*_INGESTION_CODE)
    screens = ScreenSettings.of(study)
    namespace = table.sources[UNNAMED_SOURCE].namespace_of_source(name)
    settings = study.modality, study.data.modalities, screens, erasures.erasures and (len(erasures.erasures), namespace)
    key = f"work/ingested/{digest(table, digests, patients_digest, settings, code)[:32]}"

    def build(folder: Path) -> None:
        scanner = _Scanner(source.files, digests, screens)
        fingerprints = new_array(folder / FINGERPRINTS_FILE, FINGERPRINT, (len(table.rows),))
        cv2.setNumThreads(1)  # One thread per image is faster than several threads per image.
        for index, fingerprint in enumerate(
            track(thread_map(scanner.scan, table.rows), "Reading images", len(table.rows))
        ):
            fingerprints[index] = fingerprint
        fingerprints.flush()
        scanner.finish(table, study)
        table.findings += identify_patients(table.rows, patients, scanner.headers, pseudonyms)
        # The digest includes file names, since a renamed copy of a public dataset could carry identifiers in them.
        table.key, table.digest = key, digest(sorted((Path(row.path).name, row.pixel_digest) for row in table.rows))
        for info in table.sources.values():
            info.public |= info.known is not None and table.digest in info.known.fingerprints
        _drop_erased(table, folder / FINGERPRINTS_FILE, erasures, namespace)
        table.save(folder / TABLE_FILE)
        write_index(folder, [row.stored for row in table.rows])
        write_previews(folder, table.rows, lambda row: read_image(source.files[row.path], row.path).pixels)
        (folder / _ORIGINAL_PATHS).write_text(json.dumps(scanner.original_paths(table)))

    return Ingested(key, store.build(key, build)), source.files


def _drop_erased(table: Table, fingerprints_file: Path, erasures: ErasureLog, namespace: str) -> None:
    """Remove the rows and the fingerprints of erased patients. They are counted, but not named."""
    for unused in table.unused:
        if erasures.covers_path(unused.path):
            unused.path = ""
    kept = [index for index, row in enumerate(table.rows) if not erasures.covers_row(row, namespace)]
    if dropped := len(table.rows) - len(kept):
        table.rows = [table.rows[index] for index in kept]
        table.unused += [UnusedInput(path="", reason=ERASED)] * dropped
        table.digest = digest(table.digest, kept)
        earlier = np.load(fingerprints_file, mmap_mode="r")
        fingerprints_file.unlink()
        fingerprints = new_array(fingerprints_file, FINGERPRINT, (len(kept),))
        for position, index in enumerate(kept):
            fingerprints[position] = earlier[index]
        fingerprints.flush()


def _digest(path: Path) -> str:
    try:
        return file_digest(path)
    except OSError:
        return digest(str(path))  # The scanner will list it as unreadable.


class _Scanner:
    """Decodes each row's files. A file with metadata is stored as its pixels alone, under their digest."""

    def __init__(self, files: Mapping[str, Path], digests: Mapping[str, str], screens: ScreenSettings) -> None:
        self._files, self._digests, self._screens = files, digests, screens
        self._mask_like_paths: set[str] = set()
        self._unused_masks: set[str] = set()
        self.headers: dict[str, Header] = {}
        self._paths_of_row: dict[str, dict[str, str]] = defaultdict(dict)

    def scan(self, row: Row) -> np.ndarray:
        """Fill in a row, and return its fingerprint."""
        row.file, masks, row.masks = self._digests[row.path], row.masks, []
        try:
            image, row.stored = self._read(row, row.path)
        except UnreadableImage as error:
            row.exclude(str(error))
            self._unused_masks.update(masks)
            return np.zeros((), FINGERPRINT)
        row.pixel_digest, self.headers[row.path] = image.digest, image.header
        row.height, row.width = image.pixels.shape[:2]
        row.colour, row.regions = image.pixels.ndim == 3, list(image.header.regions)
        measure_screen(row, image.pixels, self._screens)
        if image.pixels.max() < _BLACK_LEVEL or (image.pixels == image.pixels[0, 0]).all():
            row.exclude("The image is blank.")
        elif looks_like_mask(image.pixels):
            self._mask_like_paths.add(row.path)
        with suppress(UnreadableImage):
            decoded_masks = [self._read(row, name) for name in masks]
            if all(mask.stored_shape in (image.stored_shape, (row.height, row.width)) for mask, _ in decoded_masks):
                row.masks = [stored for _, stored in decoded_masks]
        if masks and not row.masks:
            row.add_note("Its mask is unreadable or of another size, and is not used.")
            self._unused_masks.update(masks)
        return compute_fingerprint(image.pixels)

    def finish(self, table: Table, study: Study) -> None:
        """Apply the exclusions that depend on the whole table: stray masks and images of other modalities."""
        reason = "It is a mask that is unreadable, or whose image is unreadable or of another size."
        table.unused += [UnusedInput(path=name, reason=reason) for name in sorted(self._unused_masks)]
        usable = [row for row in table.rows if row.usable]
        mask_like = [row for row in usable if row.path in self._mask_like_paths]
        # If nearly all images look like masks, they are the data and are kept.
        for row in mask_like if len(mask_like) < 0.9 * len(usable) else []:
            row.exclude("It has only a few flat levels, like a mask. To use it as one, name it <image>_mask.")
        exclude_other_modalities(table.rows, self.headers, study)

    def original_paths(self, table: Table) -> dict[str, str]:
        """The source's path of each image and mask of the usable rows, by the name of its copy in the store."""
        usable = (row for row in table.rows if row.usable)
        return {name: self._paths_of_row[row.path][name] for row in usable for name in (row.stored, *row.masks)}

    def _read(self, row: Row, name: str) -> tuple[DecodedImage, str]:
        image = read_image(self._files[name], name)
        stored = image.digest if image.has_metadata else self._digests[name]
        self._paths_of_row[row.path][stored] = name
        return image, stored


def _copy_to_store(store: Store, files: Mapping[str, Path], ingested: Ingested) -> None:
    paths = json.loads((ingested.folder / _ORIGINAL_PATHS).read_bytes())
    missing = sorted(paths.keys() - store.names("images"))

    def copy_file(name: str) -> None:
        path = paths[name]
        data = b"" if split_frame(path)[1] else read_file(files[path])
        if hashlib.sha256(data).hexdigest() != name:
            if (image := decode(data) if data else read_image(files[path], path)).digest != name:
                raise OncoflowError("A file changed while it was being read. Run again once the data is at rest.")
            Image.fromarray(image.pixels).save(buffer := io.BytesIO(), "PNG", compress_level=1)
            data = buffer.getvalue()
        store.create(f"images/{name}", data)

    for _ in track(thread_map(copy_file, missing, 8), "Copying to the store", len(missing)):
        pass


def _check_complete(table: Table, study: Study) -> None:
    known = table.sources[UNNAMED_SOURCE].known
    if known is None or study.data.partial:
        return
    label_counts = Counter(row.label for row in table.rows)
    shortfalls = [
        f"{label_counts[label]} of {count} {label}"
        for label, count in known.counts.items()
        if label in study.classes and label_counts[label] < count
    ]
    if len(table.rows) < known.images or shortfalls:
        raise OncoflowError(
            f"This copy of {known.title} is incomplete: it has {len(table.rows):,} of {known.images:,} images"
            f"{''.join(f', {part}' for part in shortfalls)}. Fetch the rest from {known.homepage}, or accept it "
            "with --set data.partial=true."
        )
