"""Lets a step clean up when its run is cancelled."""

import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def stop_raises() -> Iterator[None]:
    """Within the block, SIGTERM raises SystemExit."""
    before = signal.signal(signal.SIGTERM, lambda *_: sys.exit("The step was cancelled."))
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, before)
