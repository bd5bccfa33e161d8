"""Puts the served model and its last monitoring result among the metrics, where Prometheus finds them."""

import threading
from collections.abc import Iterator
from contextlib import suppress

from prometheus_client import REGISTRY
from prometheus_client.core import GaugeMetricFamily

from oncoflow.errors import OncoflowError
from oncoflow.monitoring.result import MonitorResult, latest
from oncoflow.store import Store

_SECONDS_BETWEEN_LOOKS = 60


class ModelCollector:
    """A Prometheus collector. It reads the store on a thread of its own, so that a scrape never waits for it."""

    _active: "ModelCollector | None" = None

    def __init__(self, store: Store, name: str, digest: str) -> None:
        self._store, self._name, self._digest = store, name, digest
        self._found: MonitorResult | None = None
        self._replaced = threading.Event()

    def start(self) -> None:
        """Report on this model, in place of any that the process served before."""
        if earlier := ModelCollector._active:
            earlier._replaced.set()
            REGISTRY.unregister(earlier)
        ModelCollector._active = self
        REGISTRY.register(self)
        threading.Thread(target=self._follow, daemon=True).start()

    def collect(self) -> Iterator[GaugeMetricFamily]:
        """The gauges of the model and of the result that was read last."""
        model = GaugeMetricFamily("oncoflow_model", "1 for the bundle that is served.", labels=["name", "digest"])
        model.add_metric([self._name, self._digest], 1)
        yield model
        yield from self._found.collect() if self._found else ()

    def _follow(self) -> None:
        while not self._replaced.is_set():
            with suppress(OncoflowError, OSError):  # The result's own timestamp shows that it is stale.
                self._found = latest(self._store, self._name, self._digest)
            self._replaced.wait(_SECONDS_BETWEEN_LOOKS)
