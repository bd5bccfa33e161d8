"""Passes copies of live images to the shadow model, a challenger whose predictions are only logged.

The model runs in a child process, which is stopped while the server works on a request. A low priority alone is not
enough, since cores share caches, and the containers of a pod share a CPU quota.
"""

import json
import logging
import signal
import subprocess
import sys
import threading
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from typing import Self

from oncoflow.audit.predictions import STAGING, Caller
from oncoflow.audit.shadow import SUFFIX, ShadowPrediction, current_shadow
from oncoflow.audit.streams import StreamWriter
from oncoflow.errors import OncoflowError, user_errors
from oncoflow.serving import metrics
from oncoflow.store import Store

_POLL_SECONDS = 5
_MAX_WAITING, _MAX_WAITING_BYTES = 256, 128 * 2**20


class Shadow:
    """Follows `oncoflow shadow`. If the shadow cannot keep up, images are skipped, and no request ever waits for it."""

    def __init__(self, store: Store, name: str, served_digest: str) -> None:
        self._store, self._name, self._served_digest, self._digest = store, name, served_digest, ""
        self._writer = StreamWriter(store, name + SUFFIX, "Its prediction could not be recorded.")
        self._waiting: deque[tuple[str, bytes]] = deque()
        self._child: subprocess.Popen[bytes] | None = None
        self._child_digest, self._requests, self._requests_lock = "", 0, threading.Lock()
        self._has_work, self._is_closed = threading.Event(), threading.Event()

    def __enter__(self) -> Self:
        for work in (self._poll, self._feed):
            threading.Thread(target=work, daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self._is_closed.set()
        self._has_work.set()
        self._stop_child()
        self._writer.anchor()  # This marks the log's end, so that a deletion of its last entries can be detected.

    @contextmanager
    def paused(self) -> Iterator[None]:
        """Keep the shadow from running while any thread or task is inside this block."""
        self._count_request(1)
        try:
            yield
        finally:
            self._count_request(-1)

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

    def _count_request(self, change: int) -> None:
        with self._requests_lock:
            self._requests += change
            if child := self._child:
                child.send_signal(signal.SIGSTOP if self._requests else signal.SIGCONT)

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
                    self._shadow(*self._waiting.popleft())

    def _shadow(self, prediction_id: str, data: bytes) -> None:
        if not (digest := self._digest):
            return
        try:
            with user_errors():
                fields = {"time": datetime.now(UTC), "caller": Caller(), "verb": "predict", "image": ""}
                fields |= self._predict(digest, data) | {"model": digest, "shadows": prediction_id}
                self._writer.write([ShadowPrediction.model_validate(fields)])
            metrics.SHADOWED.labels("assessed").inc()
        except OncoflowError as error:
            metrics.SHADOWED.labels("skipped").inc()
            if digest == self._digest and not self._is_closed.is_set():
                logging.getLogger("oncoflow.serving").error("The shadow model skips an image. %s", error)
                self._is_closed.wait(_POLL_SECONDS)

    def _predict(self, digest: str, data: bytes) -> dict:
        if (child := self._child) is None or self._child_digest != digest:
            self._stop_child()
            # The child never opens the store, so it holds none of its locks while it is stopped.
            bundle = self._store.folder(f"bundles/{digest}")
            command = [sys.executable, "-P", "-m", "oncoflow.serving.shadow_worker", str(bundle)]
            child = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, process_group=0)
            self._child, self._child_digest = child, digest
            self._count_request(0)
        assert child.stdin
        assert child.stdout
        try:
            child.stdin.writelines([b"%d\n" % len(data), data])
            child.stdin.flush()
            return json.loads(child.stdout.readline())
        except (OSError, ValueError):
            self._stop_child()
            raise OncoflowError("Its process has ended, and will start again.") from None

    def _stop_child(self) -> None:
        child, self._child = self._child, None
        if child:
            child.kill()
            child.wait()
