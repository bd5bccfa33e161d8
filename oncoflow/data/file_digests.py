"""The digests of a source's files. Those of S3 objects are cached by ETag, so an unchanged one is not fetched again."""

import json
from collections.abc import Iterable
from itertools import batched
from pathlib import Path

from oncoflow.data.sources.s3_files import S3File, prefetch
from oncoflow.digests import digest, file_digest
from oncoflow.parallel import thread_map
from oncoflow.progress import track
from oncoflow.store import Store

_PREFIX = "work/etags/"
_ENTRIES_PER_OBJECT = 50_000


class FileDigests:
    """The digests of some files. `cached` holds those that the store knew."""

    def __init__(self, files: Iterable[Path], store: Store) -> None:
        self._store, self.cached, self._computed = store, dict[Path, str](), dict[Path, str]()
        wanted = {file.version: file for file in files if isinstance(file, S3File)}
        keys = store.keys_starting(_PREFIX) if wanted else []
        for key, text in zip(keys, thread_map(store.read, keys, 8), strict=True):
            entries = json.loads(text or "{}")
            if versions := entries.keys() & wanted.keys():
                store.keep_from_gc(key)
                self.cached |= {wanted.pop(version): entries[version] for version in versions}

    def of(self, files: Iterable[Path]) -> dict[Path, str]:
        """The digest of each of some files."""
        files = list(dict.fromkeys(files))
        prefetch(new := [file for file in files if file not in self.cached])
        self._computed |= zip(new, track(thread_map(_digest, new), "Checking files", len(new)), strict=True)
        return {file: self.cached.get(file) or self._computed[file] for file in files}

    def save(self, files: Iterable[Path]) -> None:
        """Cache the digests that were computed for some of the files."""
        new = {
            file.version: self._computed[file] for file in files if isinstance(file, S3File) and file in self._computed
        }
        for entries in map(dict, batched(sorted(new.items()), _ENTRIES_PER_OBJECT, strict=False)):
            self._store.keep_from_gc(key := _PREFIX + digest(entries)[:32])
            self._store.pins.check()
            self._store.create(key, json.dumps(entries).encode())


def _digest(path: Path) -> str:
    try:
        return file_digest(path)
    except OSError:
        return digest(str(path))  # It will be listed as unreadable.
