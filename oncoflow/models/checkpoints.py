"""Where a long fit keeps its state, so that it goes on after a pause or a kill, on any machine."""

import logging
import os
import time
from collections.abc import Callable
from contextlib import suppress

from oncoflow.store import Store

SECONDS_VARIABLE = "ONCOFLOW_CHECKPOINT_SECONDS"
SECONDS_BETWEEN = int(os.environ.get(SECONDS_VARIABLE, 60))

log = logging.getLogger(__name__)


class Checkpoints:
    """The states of one fit, of which only the newest is kept. With `keep_last`, a fit's end is saved too."""

    def __init__(self, store: Store, key: str, keep_last: bool) -> None:
        self._store, self.key, self._keep_last = store, key, keep_last
        self._saved = time.monotonic()

    def latest(self) -> bytes | None:
        """The newest state."""
        epochs = self._store.names(f"work/{self.key}")
        return next(filter(None, (self._store.read(f"work/{self.key}/{at}/state") for at in reversed(epochs))), None)

    def offer(self, epoch: int, state: Callable[[], bytes], *, last: bool) -> None:
        """Save the state after an epoch, if it is time to."""
        if not (last and self._keep_last) and time.monotonic() - self._saved < SECONDS_BETWEEN:
            return
        name = f"{epoch:06d}"
        with suppress(FileNotFoundError):  # Another run has finished the same job, and is clearing up.
            self._store.create(f"work/{self.key}/{name}/state", state())
        for older in self._store.names(f"work/{self.key}"):
            if older < name:
                self._store.discard(f"{self.key}/{older}")
        self._saved = time.monotonic()
        log.info("Saved a checkpoint after epoch %d.", epoch)
