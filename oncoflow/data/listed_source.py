"""One source of a study (a run's configuration), with its files listed and labelled but not yet decoded."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from oncoflow.artifacts.table import UNNAMED_SOURCE, Row
from oncoflow.data.file_digests import FileDigests
from oncoflow.data.labels.listing import list_images
from oncoflow.data.sources.locations import with_decrypted_locations
from oncoflow.data.sources.s3_files import prefetch
from oncoflow.data.sources.source import open_source
from oncoflow.data.sources.tree import has_image_suffix
from oncoflow.errors import OncoflowError
from oncoflow.store import Store
from oncoflow.store.pseudonyms import Pseudonyms
from oncoflow.study.schema import Study


class ListedSource:
    """A source's `files` by path, its `table` of rows, and the raw id of each row's patient by path.

    `namespace` names the hospital that issued those ids. With `prefetch_images`, all new images in S3 are
    downloaded before the listing.
    """

    def __init__(self, study: Study, name: str, store: Store, *, prefetch_images: bool = True) -> None:
        source = open_source(study)
        self._digests = FileDigests(source.files.values(), store)
        known = self._digests.cached
        prefetch(
            file
            for path, file in source.files.items()
            if file not in known and (prefetch_images or not has_image_suffix(path))
        )
        self.table, self.patients = list_images(source, study, Pseudonyms(store), known_images=known)
        self.files, self.namespace = source.files, self.table.sources[UNNAMED_SOURCE].namespace_of_source(name)
        self._masks = {row.path: row.masks for row in self.table.rows}

    def digests(self, rows: Iterable[Row]) -> dict[str, str]:
        """The digest of each image and mask of some rows, by path."""
        files = self._files_of(rows)
        by_file = self._digests.of(files.values())
        return {path: by_file[file] for path, file in files.items()}

    def cache_digests(self, rows: Iterable[Row]) -> None:
        """Keep the digests of these rows' files for later runs. An erased patient's rows must not be among them."""
        self._digests.save(self._files_of(rows).values())

    def _files_of(self, rows: Iterable[Row]) -> dict[str, Path]:
        return {path: self.files[path] for row in rows for path in (row.path, *self._masks[row.path])}


def studies_by_source(study: Study, store: Store) -> dict[str, Study]:
    """The study with each source as its only one, and its location decrypted. An unnamed source has an empty name."""
    study = with_decrypted_locations(study, store)
    return {name: study.with_only_source(name) for name in study.data.sources} or {"": study}


@contextmanager
def naming_source(name: str) -> Iterator[None]:
    """Make the block's errors name the source, and the options that set it."""
    try:
        yield
    except OncoflowError as error:
        if not name:
            raise
        message = str(error).replace("--set data.", f"--set data.sources.{name}.")
        message = message.replace("with --data", f"with --data {name}=SRC")
        raise type(error)(f"In the source {name}: {message}", private=error.private) from None
