"""The length of each stream of the prediction log, which orders promotions and predictions without a clock.

A stream is the append-only sequence of entries that one serving process writes.
A loose entry is a file of its own, and a packed one has been moved into an archive, as part of a segment.
"""

from bisect import bisect_left
from collections.abc import Mapping

from oncoflow.parallel import thread_map
from oncoflow.store import Store
from oncoflow.store.chain import entry_key
from oncoflow.store.packs import Streams

_READ_THREADS = 8


def grown_stream_lengths(store: Store, study_name: str, known: Mapping[str, int]) -> dict[str, int]:
    """The number of entries in each of a study's streams that has grown beyond its `known` length."""

    streams = Streams(store, study_name)

    def packed_lengths() -> dict[str, int]:
        return {segment.stream: segment.last for segment, _ in streams.segments()}

    def length(stream: str) -> int:
        def is_absent(number: int) -> bool:
            return store.read(entry_key(streams.log_key(stream), number)) is None

        low = high = max(known.get(stream, 0), packed.get(stream, 0)) + 1
        while not is_absent(high):
            low, high = high + 1, 2 * high
        return bisect_left(range(high), True, low, key=is_absent) - 1

    loose, packed = streams.loose(), packed_lengths()
    while True:  # Entries that are packed meanwhile would look absent, so the search is then repeated.
        lengths = packed | dict(zip(loose, thread_map(length, loose, _READ_THREADS), strict=True))
        if packed == (packed := packed_lengths()):
            return {stream: count for stream, count in lengths.items() if count > known.get(stream, 0)}
