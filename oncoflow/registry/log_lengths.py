"""The length of each stream of the prediction log, which orders decisions and predictions without a clock.

A stream is the append-only sequence of entries that one serving process writes.
"""

from bisect import bisect_left
from collections.abc import Mapping

from oncoflow.parallel import thread_map
from oncoflow.store import Store
from oncoflow.store.chain import entry_key

_READ_THREADS = 8


def grown_stream_lengths(store: Store, study_name: str, known: Mapping[str, int]) -> dict[str, int]:
    """The number of entries in each of a study's streams that has grown beyond its `known` length."""

    def length(stream: str) -> int:
        def is_absent(number: int) -> bool:
            return store.read(entry_key(f"predictions/{study_name}/{stream}", number)) is None

        low = high = known.get(stream, 0) + 1
        while not is_absent(high):
            low, high = high + 1, 2 * high
        return bisect_left(range(high), True, low, key=is_absent) - 1

    streams = store.names(f"predictions/{study_name}")
    lengths = zip(streams, thread_map(length, streams, _READ_THREADS), strict=True)
    return {stream: count for stream, count in lengths if count > known.get(stream, 0)}
