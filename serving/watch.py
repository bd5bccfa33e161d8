"""Puts the last monitoring result of the served model among its metrics, where Prometheus finds it."""

import threading
import time
from collections.abc import Iterator
from contextlib import suppress

from prometheus_client.core import GaugeMetricFamily

from oncoflow.errors import OncoflowError
from oncoflow.monitoring.result import Monitored, latest
from oncoflow.store import Store

_SECONDS_BETWEEN_LOOKS = 60


class Watch:
    """A Prometheus collector. It reads the store on a thread of its own, so that a scrape never waits for it."""

    def __init__(self, store: Store, name: str, digest: str) -> None:
        self._found: Monitored | None = None
        threading.Thread(target=self._follow, args=(store, name, digest), daemon=True).start()

    def collect(self) -> Iterator[GaugeMetricFamily]:
        """The gauges of the result that was read last."""
        return self._found.collect() if self._found else iter(())

    def _follow(self, store: Store, name: str, digest: str) -> None:
        while True:
            with suppress(OncoflowError, OSError):  # The result's own timestamp shows that it is stale.
                self._found = latest(store, name, digest)
            time.sleep(_SECONDS_BETWEEN_LOOKS)
