"""Exports the served model's identity and its latest monitoring result as Prometheus metrics."""

import threading
from collections.abc import Iterator
from contextlib import suppress

from prometheus_client import REGISTRY
from prometheus_client.core import GaugeMetricFamily

from oncoflow.errors import OncoflowError
from oncoflow.monitoring.result import MonitorResult, latest
from oncoflow.store import Store

_POLL_SECONDS = 60


class ModelCollector:
    """A Prometheus collector. It reads the store on a thread of its own, so that a scrape never waits for it."""

    _active: "ModelCollector | None" = None

    def __init__(self, store: Store, name: str, digest: str) -> None:
        self._store, self._name, self._digest = store, name, digest
        self._result: MonitorResult | None = None
        self._replaced = threading.Event()

    def start(self) -> None:
        """Report on this model, in place of any that the process served before."""
        if previous := ModelCollector._active:
            previous._replaced.set()
            REGISTRY.unregister(previous)
        ModelCollector._active = self
        REGISTRY.register(self)
        threading.Thread(target=self._poll, daemon=True).start()

    def collect(self) -> Iterator[GaugeMetricFamily]:
        """The gauges of the model and of the result that was read last."""
        model = GaugeMetricFamily("oncoflow_model", "1 for the bundle that is served.", labels=["name", "digest"])
        model.add_metric([self._name, self._digest], 1)
        yield model
        yield from self._result.collect() if self._result else ()

    def _poll(self) -> None:
        while not self._replaced.is_set():
            with suppress(OncoflowError, OSError):  # The result's own timestamp shows that it is stale.
                self._result = latest(self._store, self._name, self._digest)
            self._replaced.wait(_POLL_SECONDS)
