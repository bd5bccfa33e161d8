"""Passes copies of live images to the study's shadow model, in a process that runs only while a core is idle."""

import json
import logging
import subprocess
import sys
import threading
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from typing import Self

from oncoflow.audit.predictions import STAGING, Caller
from oncoflow.audit.shadow import current_shadow
from oncoflow.errors import OncoflowError
from oncoflow.serving import metrics
from oncoflow.store import Store

_POLL_SECONDS = 5
_MAX_WAITING, _MAX_WAITING_BYTES = 256, 128 * 2**20


class Shadow:
    """Follows `oncoflow shadow`. If the shadow cannot keep up, images are skipped, and no request ever waits for it."""

    def __init__(self, store: Store, name: str, served_digest: str) -> None:
        self._store, self._name, self._served_digest, self._digest = store, name, served_digest, ""
        self._waiting: deque[tuple[str, bytes]] = deque()
        self._child: subprocess.Popen[bytes] | None = None
        self._has_work, self._is_closed = threading.Event(), threading.Event()

    def __enter__(self) -> Self:
        for work in (self._poll, self._feed):
            threading.Thread(target=work, daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self._is_closed.set()
        self._has_work.set()
        self._stop_child()

    def offer(self, prediction_id: str, read: Callable[[], bytes | None], caller: Caller) -> None:
        """Queue the image of a prediction that has been logged. It is read only if there is a shadow."""
        if not self._digest or caller.name == STAGING:
            return
        waiting = [len(image) for _, image in self._waiting.copy()]
        data = read() if len(waiting) < _MAX_WAITING else None
        if data and sum(waiting) + len(data) <= _MAX_WAITING_BYTES:
            self._waiting.append((prediction_id, data))
            self._has_work.set()
        else:
            metrics.SHADOWED.labels("skipped").inc()

    def _poll(self) -> None:
        while not self._is_closed.is_set():
            with suppress(OncoflowError, OSError):
                choice = current_shadow(self._store, self._name)
                if (digest := choice.digest if choice and choice.digest != self._served_digest else "") != self._digest:
                    self._digest = digest
                    self._waiting.clear()
                    self._stop_child()
            self._is_closed.wait(_POLL_SECONDS)

    def _feed(self) -> None:
        while self._has_work.wait() and not self._is_closed.is_set():
            self._has_work.clear()
            with suppress(IndexError):  # The queue is empty.
                while not self._is_closed.is_set():
                    self._send(*self._waiting.popleft())

    def _send(self, prediction_id: str, data: bytes) -> None:
        if not (digest := self._digest):
            return
        command = [sys.executable, "-P", "-m", "oncoflow.serving.shadow_worker", self._store.address, digest]
        try:
            if self._child and self._child.args != command:
                self._stop_child()
            child = self._child = self._child or subprocess.Popen(command, stdin=subprocess.PIPE, process_group=0)
            assert child.stdin
            child.stdin.writelines([json.dumps([prediction_id, len(data)]).encode(), b"\n", data])
            child.stdin.flush()
            metrics.SHADOWED.labels("passed").inc()
        except (OSError, ValueError):
            metrics.SHADOWED.labels("skipped").inc()
            self._stop_child()
            if digest == self._digest and not self._is_closed.is_set():
                logging.getLogger("oncoflow.serving").error("The shadow model has stopped, and will start again.")
                time.sleep(_POLL_SECONDS)

    def _stop_child(self) -> None:
        child, self._child = self._child, None
        if child:
            child.terminate()
            child.wait()
