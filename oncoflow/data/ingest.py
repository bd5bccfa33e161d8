"""Turns a study's sources into a table of images, each checked and with its digest and fingerprint.

A fingerprint holds the thumbnail and keypoints by which near-duplicates are found.
"""

import hashlib
import io
import json
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from PIL import Image

from oncoflow.artifacts.table import UNNAMED_SOURCE, Correction, Table, UnusedInput
from oncoflow.data.dedup.cache import StoredFingerprints, read_index, write_index
from oncoflow.data.erasures import ERASED, ErasureLog
from oncoflow.data.labels.combine import combine_sources
from oncoflow.data.labels.corrections import apply_corrections
from oncoflow.data.labels.listing import list_images
from oncoflow.data.labels.modalities import exclude_other_modalities
from oncoflow.data.labels.patients import identify_patients
from oncoflow.data.properties import ImageProperties, PropertyReader
from oncoflow.data.screens import PREVIEWS_FILE, ScreenSettings, write_previews
from oncoflow.data.sheets.corrections import read_corrections
from oncoflow.data.sheets.reader import MAX_BYTES
from oncoflow.data.sources.fetch import fetch_file
from oncoflow.data.sources.frames import read_image, split_frame
from oncoflow.data.sources.locations import decrypt_address, with_decrypted_locations
from oncoflow.data.sources.source import open_source
from oncoflow.data.tables import TABLE_FILE, keep_table
from oncoflow.digests import code_digest, digest, file_digest
from oncoflow.errors import CacheDeleted, OncoflowError
from oncoflow.files import temporary_folder_in
from oncoflow.images.decode import decode, read_file
from oncoflow.parallel import thread_map
from oncoflow.progress import track
from oncoflow.store import Store
from oncoflow.store.pseudonyms import Pseudonyms
from oncoflow.study.schema import Study

_ORIGINAL_PATHS = "sources.json"
_INGESTION_CODE = (
    "artifacts/table.py",
    "data/ingest.py",
    "data/dedup/*.py",
    "data/labels/*.py",
    "data/properties.py",
    "data/screens.py",
    "data/sources/frames.py",
    "images/*.py",
)


@dataclass(frozen=True)
class Ingested:
    """The result of ingestion: a table, and a fingerprint for each of its rows."""

    key: str
    store: Store
    corrections: Sequence[Correction] = ()

    @property
    def folder(self) -> Path:
        """Its folder on the local disk."""
        return self.store.folder(self.key)

    @property
    def table(self) -> Table:
        """A fresh copy of the table, with the corrections applied."""
        table = Table.load(self.folder / TABLE_FILE)
        if self.corrections:
            apply_corrections(table, self.corrections)
        return table

    @cached_property
    def fingerprints(self) -> StoredFingerprints:
        """The fingerprint of each row."""
        if (index := read_index(self.store, self.key)) is None:
            raise CacheDeleted
        return StoredFingerprints(self.store, [place for _, place in index])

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
        table.key, places = key, [place for part in parts.values() for place in part.fingerprints.places]
        table.save(folder / TABLE_FILE)
        write_index(folder, [row.stored for row in table.rows], places)
        previews = {name: picture for part in parts.values() for name, picture in part.previews.items()}
        (folder / PREVIEWS_FILE).write_text(json.dumps(previews))

    return _built(key, store, build)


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
        with temporary_folder_in(store.local / "work") as scratch:
            reader = PropertyReader(source.files, digests, screens, store, scratch)
            properties = reader.read(table.rows)
            headers = {
                row.path: found.header for row, found in zip(table.rows, properties, strict=True) if not found.error
            }
            paths_of_row = _fill_rows(table, properties, digests)
            exclude_other_modalities(table.rows, headers, study)
            table.findings += identify_patients(table.rows, patients, headers, pseudonyms)
            # The digest includes file names, since a renamed copy of a public dataset could carry identifiers in them.
            table.key, table.digest = key, digest(sorted((Path(row.path).name, row.pixel_digest) for row in table.rows))
            for info in table.sources.values():
                info.public |= info.known is not None and table.digest in info.known.fingerprints
            places = reader.publish(_drop_erased(table, erasures, namespace))
        table.save(folder / TABLE_FILE)
        write_index(folder, [row.stored for row in table.rows], places)
        write_previews(folder, table.rows, lambda row: read_image(source.files[row.path], row.path).pixels)
        original_paths = {
            name: path for row in table.rows if row.usable for name, path in paths_of_row[row.path].items()
        }
        (folder / _ORIGINAL_PATHS).write_text(json.dumps(original_paths))

    return _built(key, store, build), source.files


def _built(key: str, store: Store, build: Callable[[Path], None]) -> Ingested:
    if store.has_folder(key) and read_index(store, key) is None:  # A `gc` that was killed has freed its fingerprints.
        store.remove_folder(key)
    store.ensure(key, build)
    return Ingested(key, store)


def _drop_erased(table: Table, erasures: ErasureLog, namespace: str) -> list[int]:
    """Remove the rows of erased patients, and return the indices of the others. They are counted, but not named."""
    for unused in table.unused:
        if erasures.covers_path(unused.path):
            unused.path = ""
    kept = [index for index, row in enumerate(table.rows) if not erasures.covers_row(row, namespace)]
    if dropped := len(table.rows) - len(kept):
        table.rows = [table.rows[index] for index in kept]
        table.unused += [UnusedInput(path="", reason=ERASED)] * dropped
        table.digest = digest(table.digest, kept)
    return kept


def _digest(path: Path) -> str:
    try:
        return file_digest(path)
    except OSError:
        return digest(str(path))  # It will be listed as unreadable.


def _fill_rows(
    table: Table, properties: Sequence[ImageProperties], digests: Mapping[str, str]
) -> dict[str, dict[str, str]]:
    """Fill in the rows. Returns, by a row's path, the source's path of its image and masks by their stored names."""
    paths, unused_masks, mask_like = {}, set[str](), []
    for row, found in zip(table.rows, properties, strict=True):
        masks, row.file, row.masks = row.masks, digests[row.path], list(found.masks)
        unused_masks.update(() if found.masks else masks)
        if found.error:
            row.exclude(found.error)
            continue
        row.stored, row.pixel_digest = found.stored, found.pixel_digest
        row.height, row.width, row.colour = found.height, found.width, found.colour
        row.regions, row.scan, row.marks = list(found.header.regions), found.scan, found.marks
        paths[row.path] = dict(zip((found.stored, *found.masks), (row.path, *masks), strict=False))
        if found.is_blank:
            row.exclude("The image is blank.")
        if masks and not found.masks:
            row.add_note("Its mask is unreadable or of another size, and is not used.")
        if found.is_mask_like and row.usable:
            mask_like.append(row)
    reason = "It is a mask that is unreadable, or whose image is unreadable or of another size."
    table.unused += [UnusedInput(path=name, reason=reason) for name in sorted(unused_masks)]
    # If nearly all images look like masks, they are the data and are kept.
    for row in mask_like if len(mask_like) < 0.9 * sum(row.usable for row in table.rows) else []:
        row.exclude("It has only a few flat levels, like a mask. To use it as one, name it <image>_mask.")
    return paths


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
