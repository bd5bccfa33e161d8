"""Divides the ingestion of S3 sources between several tasks.

`measure_part` fills the caches that ingestion then reads. `copy_part` follows ingestion, because an image may enter the
store only once the table by which `oncoflow erase` finds it is there. A study is the configuration of a run.
"""

from oncoflow.artifacts.table import Row
from oncoflow.data.erasures import ErasureLog
from oncoflow.data.ingest import Ingested
from oncoflow.data.labels.patients import possible_pseudonyms
from oncoflow.data.listed_source import ListedSource, naming_source, studies_by_source
from oncoflow.data.properties import ImageProperties, PropertyReader
from oncoflow.data.screens import ScreenSettings
from oncoflow.data.sources.source import is_in_s3, open_source
from oncoflow.data.stored_images import copy_to_store
from oncoflow.files import temporary_folder_in
from oncoflow.parallel import Part
from oncoflow.store import Store
from oncoflow.store.pseudonyms import Pseudonyms
from oncoflow.study.schema import Study


def s3_file_count(study: Study, store: Store) -> int:
    """The number of files in a study's S3 sources."""
    count = 0
    for name, one in _s3_sources(study, store).items():
        with naming_source(name):
            count += len(open_source(one).files)
    return count


def measure_part(study: Study, store: Store, part: Part) -> None:
    """Cache the digests, properties and fingerprints of one part of the images."""
    erasures, pseudonyms = ErasureLog(store), Pseudonyms(store)

    def may_be_erased(row: Row, found: ImageProperties, file: str, source: ListedSource) -> bool:
        """Only the whole table shows who an id stands for, so every reading of it is tried."""
        patients = possible_pseudonyms(row, [source.patients[row.path], found.header.patient], pseudonyms)
        fields = {"patients": patients, "pixel_digest": found.pixel_digest, "stored": found.stored, "file": file}
        return erasures.covers_path(row.path) or erasures.covers_row(row.model_copy(update=fields), source.namespace)

    for name, one in _s3_sources(study, store).items():
        with naming_source(name), temporary_folder_in(store.local / "work") as scratch:
            source = ListedSource(one, name, store, prefetch_images=False)
            digests = source.digests(rows := part.of(source.table.rows))
            reader = PropertyReader(source.files, digests, ScreenSettings.of(one), store, scratch)
            kept = [
                index
                for index, (row, found) in enumerate(zip(rows, reader.read(rows), strict=True))
                if not may_be_erased(row, found, digests[row.path], source)
            ]
            reader.publish(kept)
            source.cache_digests(rows[index] for index in kept)


def copy_part(study: Study, ingested: Ingested, part: Part) -> None:
    """Copy one part of the ingested images and masks to the store."""
    for name, one in _s3_sources(study, ingested.store).items():
        with naming_source(name):
            paths = part.of(sorted(ingested.of_source(name).original_paths.items()))
            copy_to_store(ingested.store, open_source(one).files, dict(paths))


def _s3_sources(study: Study, store: Store) -> dict[str, Study]:
    sources = studies_by_source(study, store)
    return {name: one for name, one in sources.items() if is_in_s3(one.data)}
