"""Finds the pairs of near-duplicates in a table of images, and caches them in the store.

A large table's neighbour index is cached too, so that a later table with most of the same images has only its new ones
searched. A fingerprint holds the thumbnail and keypoints by which images are compared.
"""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from oncoflow.artifacts.record import Record
from oncoflow.artifacts.table import Row
from oncoflow.data.dedup.cache import StoredFingerprints
from oncoflow.data.dedup.candidates import NeighbourIndex
from oncoflow.data.dedup.groups import DuplicateLink
from oncoflow.data.dedup.similarity import matches
from oncoflow.digests import code_digest, digest
from oncoflow.store import Store

MIN_INCREMENTAL_IMAGES = 2000
"""A smaller table is always searched whole, so that its groups do not depend on the store's history."""

_AREA, _FILE = "work/copies", "copies.json"
_EARLIER_SEARCHES_TRIED = 3


class _Search(Record):
    """`images` has the pixel digest of each image in the index, or an empty string for one that has left the data.

    `first_size` is the number of images for which the index's cells were made.
    """

    images: list[str]
    links: list[DuplicateLink]
    first_size: int


def duplicate_links(rows: Sequence[Row], fingerprints: StoredFingerprints, store: Store) -> list[DuplicateLink]:
    """The pixel digests of each pair of distinct images that are near-duplicates. File names and order play no part."""
    row_of = {row.pixel_digest: index for index, row in enumerate(rows) if row.usable}
    prefix = f"{_AREA}/{code_digest('data/dedup/*.py', 'images/*.py')[:12]}-"

    def build(folder: Path) -> None:
        if earlier := _earlier_search(row_of, prefix, store):
            search, index = earlier[1], NeighbourIndex.load(store.folder(earlier[0]))
            search.images = [image if image in row_of else "" for image in search.images]
            new = sorted(row_of.keys() - set(search.images))
            index.add(fingerprints.subset(map(row_of.__getitem__, new)))
            search.images += new
            # Copies that were linked only through an image that has left must now find each other.
            broken = [link for link in search.links if not row_of.keys() >= set(link)]
            search.links = sorted(set(search.links) - set(broken))
            queries = {*new, *(image for link in broken for image in link if image in row_of)}
        else:
            search, queries = _Search(images=sorted(row_of), links=[], first_size=len(row_of)), set(row_of)
            index = NeighbourIndex.of(fingerprints.subset(map(row_of.__getitem__, search.images)))
        images = search.images

        def indexed(number: int) -> np.ndarray | None:
            return fingerprints[row_of[images[number]]] if images[number] else None

        numbers = [number for number, image in enumerate(images) if image in queries]
        pairs = matches(index, fingerprints.subset(row_of[images[number]] for number in numbers), indexed, numbers)
        found = [(images[numbers[pair.first]], images[pair.second]) for pair in pairs]
        search.links = sorted({*search.links, *((min(link), max(link)) for link in found)})
        search.save(folder / _FILE)
        if len(row_of) >= MIN_INCREMENTAL_IMAGES:
            index.save(folder)

    store.ensure(key := f"{prefix}{len(row_of)}-{digest(sorted(row_of))[:24]}", build)
    return _Search.model_validate_json(store.read_from(key, _FILE)).links


def _earlier_search(images: Mapping[str, int], prefix: str, store: Store) -> tuple[str, _Search] | None:
    """The key and the result of a search that covers most of these images, and whose index has room for the rest."""
    sizes = {key: int(key.split("-")[1]) for key in store.keys_starting(prefix)}
    large = [key for key, size in sizes.items() if min(size, len(images)) >= MIN_INCREMENTAL_IMAGES]
    for key in sorted(large, key=lambda key: abs(sizes[key] - len(images)))[:_EARLIER_SEARCHES_TRIED]:
        store.keep_from_gc(key)
        if text := store.read_from(key, _FILE):
            search = _Search.model_validate_json(text)
            shared = sum(image in images for image in search.images)
            # Images that have left still take the places of neighbours, so they must be few.
            if shared >= 0.9 * len(search.images) and len(images) <= 2 * search.first_size:
                return key, search
    return None
