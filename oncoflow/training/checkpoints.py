"""Keeps the checkpoints of one `Trainer.fit` in the store, so that it can resume on any machine."""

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
    """One fit's checkpoints, of which only the newest is kept. With `save_last`, the last epoch is always saved."""

    def __init__(self, store: Store, key: str, save_last: bool) -> None:
        self._store, self.key, self._save_last = store, key, save_last
        self._saved_at = time.monotonic()

    def latest(self) -> bytes | None:
        """The newest checkpoint."""
        epochs = reversed(self._store.names(f"work/{self.key}"))
        return next(filter(None, (self._store.read(f"work/{self.key}/{epoch}/state") for epoch in epochs)), None)

    def save_if_due(self, epoch: int, checkpoint: Callable[[], bytes], *, is_last: bool) -> None:
        """Save a checkpoint after an epoch, unless one was saved less than `SECONDS_BETWEEN` ago."""
        if not (is_last and self._save_last) and time.monotonic() - self._saved_at < SECONDS_BETWEEN:
            return
        name = f"{epoch:06d}"
        with suppress(FileNotFoundError):  # Another process has trained this model, and is deleting its checkpoints.
            self._store.create(f"work/{self.key}/{name}/state", checkpoint())
        for older in self._store.names(f"work/{self.key}"):
            if older < name:
                self._store.discard(f"{self.key}/{older}")
        self._saved_at = time.monotonic()
        log.info("Saved a checkpoint after epoch %d.", epoch)
