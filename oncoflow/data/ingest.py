"""Turns a study's sources into a table of images, each checked and with its digest and fingerprint.

A fingerprint holds the thumbnail and keypoints by which near-duplicates are found.
"""

import json
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from oncoflow.artifacts.table import UNNAMED_SOURCE, Correction, Table, UnusedInput
from oncoflow.data.dedup.cache import StoredFingerprints, read_index, write_index
from oncoflow.data.erasures import ERASED, ErasureLog
from oncoflow.data.labels.combine import combine_sources
from oncoflow.data.labels.corrections import apply_corrections
from oncoflow.data.labels.modalities import exclude_other_modalities
from oncoflow.data.labels.patients import identify_patients
from oncoflow.data.listed_source import ListedSource, naming_source, studies_by_source
from oncoflow.data.properties import ImageProperties, PropertyReader
from oncoflow.data.screens import PREVIEWS_FILE, ScreenSettings, write_previews
from oncoflow.data.sheets.corrections import read_corrections
from oncoflow.data.sheets.reader import MAX_BYTES
from oncoflow.data.sources.fetch import fetch_file
from oncoflow.data.sources.frames import read_image
from oncoflow.data.sources.locations import decrypt_address
from oncoflow.data.sources.source import is_in_s3
from oncoflow.data.stored_images import copy_to_store
from oncoflow.data.tables import TABLE_FILE, keep_table
from oncoflow.digests import code_digest, digest
from oncoflow.errors import CacheDeleted, OncoflowError
from oncoflow.files import temporary_folder_in
from oncoflow.store import Store
from oncoflow.store.pseudonyms import Pseudonyms
from oncoflow.study.schema import Study

_ORIGINAL_PATHS, _SOURCE_KEYS = "sources.json", "source-keys.json"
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

    @property
    def original_paths(self) -> dict[str, str]:
        """For a single source, the path of each usable image and mask, by its name in the store."""
        return json.loads((self.folder / _ORIGINAL_PATHS).read_bytes())

    def of_source(self, name: str) -> "Ingested":
        """The result for one source. An unnamed source is the only one."""
        return Ingested(json.loads((self.folder / _SOURCE_KEYS).read_bytes())[name], self.store) if name else self


def ingest(study: Study, store: Store, *, keep_files: bool = True, copy_from_s3: bool = True) -> Ingested:
    """Ingest a study's data. With `keep_files`, each usable image is copied to the store as `images/<row.stored>`.

    Without `copy_from_s3`, the images of S3 sources are left for other tasks to copy.
    """
    sheet = study.data.corrections and fetch_file(decrypt_address(study.data.corrections, store), MAX_BYTES)
    corrections = read_corrections(sheet, study.classes) if sheet else []
    erasures, results, files = ErasureLog(store), {}, {}
    for name, one in (studies := studies_by_source(study, store)).items():
        with naming_source(name):
            source = ListedSource(one, name, store)
            results[name], files[name] = _ingest_source(source, one, store, erasures), source.files
    ingested = results.get("") or _combined(results, store)
    if keep_files:
        keep_table(store, ingested.table)  # First, so that `oncoflow erase` can find every image in the store.
        for name, one in studies.items():
            if copy_from_s3 or not is_in_s3(one.data):
                with naming_source(name):
                    copy_to_store(store, files[name], results[name].original_paths)
    return replace(ingested, corrections=corrections)


def _combined(parts: Mapping[str, Ingested], store: Store) -> Ingested:
    key = f"work/ingested/{digest([(name, part.key) for name, part in parts.items()])[:32]}"

    def build(folder: Path) -> None:
        table = combine_sources({name: part.table for name, part in parts.items()}, Pseudonyms(store))
        table.key, places = key, [place for part in parts.values() for place in part.fingerprints.places]
        table.save(folder / TABLE_FILE)
        write_index(folder, [row.stored for row in table.rows], places)
        previews = {name: picture for part in parts.values() for name, picture in part.previews.items()}
        (folder / PREVIEWS_FILE).write_text(json.dumps(previews))
        (folder / _SOURCE_KEYS).write_text(json.dumps({name: part.key for name, part in parts.items()}))

    return _built(key, store, build)


def _ingest_source(source: ListedSource, study: Study, store: Store, erasures: ErasureLog) -> Ingested:
    table, patients, namespace, pseudonyms = source.table, source.patients, source.namespace, Pseudonyms(store)
    _check_complete(table, study)
    digests = source.digests(table.rows)
    patients_digest, code = pseudonyms.of("ids", digest(patients)), code_digest(*_INGESTION_CODE)
    screens = ScreenSettings.of(study)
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

    ingested = _built(key, store, build)
    if is_in_s3(study.data):
        source.cache_digests(ingested.table.rows)
    return ingested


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
