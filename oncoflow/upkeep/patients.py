"""Finds what a store holds of one patient, for an erasure. An id may mean several people.

A table lists the images of one ingestion. It is in the cache, and has a permanent copy if its images were stored. A
namespace is the hospital that issued an id, and `unscoped_patients` are a row's pseudonyms without it. An image's
names are the digests of its pixels and of its file.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath

import numpy as np
from scipy.cluster.hierarchy import DisjointSet

from oncoflow.artifacts.table import UNNAMED_SOURCE, Row, SourceInfo, Table
from oncoflow.data.dedup.cache import load_fingerprints
from oncoflow.data.dedup.fingerprint import compute_fingerprint
from oncoflow.data.dedup.similarity import find_near_duplicates
from oncoflow.data.erasures import in_namespace
from oncoflow.data.tables import keep_table, read_table
from oncoflow.digests import digest, file_digest
from oncoflow.images.decode import decode, read_file
from oncoflow.steps.cases import CaseList, case_key
from oncoflow.store import Store
from oncoflow.store.pseudonyms import is_serial_number


@dataclass
class Person:
    """Someone's rows in any table, the store keys of their slide cases, and the `ids` that keep them out of runs."""

    rows: list[Row] = field(default_factory=list)
    cases: list[str] = field(default_factory=list)
    ids: set[str] = field(default_factory=set)

    @property
    def code(self) -> str:
        """What `--which` calls this person. Unlike a position in a list, it never comes to mean someone else."""
        return digest(min([row.pixel_digest for row in self.rows] or self.cases))[:6]

    @property
    def description(self) -> str:
        """Enough to tell this person from another with the same id. It names a file."""
        if not self.rows:
            return f"the slides of {self.cases[0]}"
        row = self.rows[0]
        site = f" at {row.site_name}" if row.site_name else ""
        return f"{len({row.pixel_digest for row in self.rows}):,} image(s){site}, such as {row.path}"


def stored_tables(store: Store, *, with_cache: bool = True) -> Iterator[tuple[str, Table]]:
    """Each permanent table and, if asked, each one that only the cache holds, with its key."""
    permanent = store.names("tables")
    cached = sorted(set(store.names("work/ingested")) - set(permanent)) if with_cache else []
    for key in (*(f"tables/{name}" for name in permanent), *(f"work/ingested/{name}" for name in cached)):
        if table := read_table(store, key):
            yield key, table


def keep_cached_tables(store: Store) -> None:
    """Give a permanent copy to each cached table of 0.2.0 or earlier, and to one that may stand in for such a table."""
    has_earlier_evaluations = any(
        b'"table":' not in store.read_from(f"evaluations/{name}", "metrics.json") for name in store.names("evaluations")
    )
    for key, table in stored_tables(store):
        if key.startswith("work/") and (has_earlier_evaluations or not table.sources):
            keep_table(store, table)


def copy_name(address: str) -> str:
    """The name under which the cached copy of a downloaded file is erased."""
    return f"copy of {PurePosixPath(address.partition('?')[0]).name}"


def namespace_of(table: Table, row: Row) -> str:
    """The namespace of a row's patient id."""
    name = "" if row.source == UNNAMED_SOURCE else row.source
    return table.sources.get(row.source, SourceInfo()).namespace_of_source(name)


def people_with_id(store: Store, pseudonym: str, identifier: str) -> list[Person]:
    """The people who have an id.

    Records are one person's if they share an image or, unless the id is a serial number such as `17`, a namespace.
    """
    joined, parts = DisjointSet(), defaultdict[object, Person](Person)
    permanent = set()
    for key, table in stored_tables(store):
        for row in table.rows:
            # The cache also has each named source as a table of its own, without its namespace.
            if key.startswith("work/") and row.pixel_digest in permanent:
                continue
            if pseudonym in (*(patients := row.unscoped_patients or row.patients), row.serial_id):
                permanent |= set() if key.startswith("work/") else {row.pixel_digest}
                namespace = namespace_of(table, row)
                is_serial = row.serial_id or is_serial_number(identifier)
                part = parts[node := (namespace, patients[0], key) if is_serial else (namespace, pseudonym)]
                part.rows.append(row)
                part.ids.add(in_namespace(patients[0] if row.serial_id else pseudonym, namespace))
                joined.add(node)
                joined.add(row.pixel_digest)
                joined.merge(node, row.pixel_digest)
    for run in store.names("runs"):
        for index, case in enumerate(batch.cases if (batch := CaseList.get(store, run)) else ()):
            if case.is_of(identifier):
                part = parts[node := ("slides", str(case.slides)) if is_serial_number(identifier) else ("", pseudonym)]
                part.cases.append(case_key(run, index))
                part.ids |= {name for slide, _ in case.slides for name in (f"slide {slide}", copy_name(slide))}
                joined.add(node)
    people = defaultdict[object, Person](Person)
    for root, part in ((joined[node], part) for node, part in parts.items()):
        people[root].rows += part.rows
        people[root].cases += part.cases
        people[root].ids |= part.ids
    return sorted(people.values(), key=lambda person: person.description)


def image_digests(row: Row) -> tuple[str, ...]:
    """The names of a row's image. One that is not used has none, since a blank image may be anyone's."""
    return (row.pixel_digest, row.stored, row.file) if row.usable else ()


def image_names(store: Store, rows: Sequence[Row], files: Sequence[Path], masks: set[str]) -> set[str]:
    """The digests of some rows' and files' images, and the names of their near-duplicates in the store.

    `masks` are the names of all known masks, which are no patient's by themselves.
    """
    names = {name for row in rows for name in image_digests(row)}
    folders = [f"work/ingested/{name}" for name in store.names("work/ingested")]
    images = {row.stored for _, table in stored_tables(store) for row in table.rows}
    stored, fingerprints = load_fingerprints(store, (images | set(store.names("images"))) - masks - {""}, folders)
    own = [fingerprints[index] for index, name in enumerate(stored) if name in names]
    for file in files:
        image = decode(read_file(file))
        if masks.isdisjoint(digests := {image.digest, file_digest(file)}) and np.ptp(image.pixels):
            names |= digests
            own.append(compute_fingerprint(image.pixels))
    others = sorted((index for index, name in enumerate(stored) if name not in names), key=stored.__getitem__)
    return names | {stored[others[pair.second]] for pair in find_near_duplicates(own, fingerprints.subset(others))}
