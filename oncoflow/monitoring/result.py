"""The result of monitoring, as it is stored and as Prometheus gets it."""

from collections.abc import Iterator
from datetime import datetime
from typing import Any

from prometheus_client.core import GaugeMetricFamily
from pydantic import BaseModel

from oncoflow.store import Store


class Check(BaseModel):
    """One comparison. It alerts only if the change is both statistically significant and large enough to matter."""

    title: str
    reference: str
    recent: str
    change: float
    p: float | None
    alert: bool
    summary: str = ""


class MonitorResult(BaseModel):
    """One monitoring run on one model's traffic.

    `truth` holds the metrics against later diagnoses. With too few `images`, only those metrics are checked.
    """

    format: int = 1
    name: str
    digest: str
    time: datetime
    images: int
    first: datetime | None
    last: datetime | None
    checks: dict[str, Check]
    truth: dict[str, Any] | None = None

    @property
    def alerts(self) -> list[Check]:
        """The checks that alert."""
        return [check for check in self.checks.values() if check.alert]

    def put(self, store: Store) -> None:
        """Append this result to the model's monitoring log."""
        store.extend(_log_key(self.name, self.digest), self.model_dump_json().encode())

    def collect(self) -> Iterator[GaugeMetricFamily]:
        """This result as gauges."""
        scalars = {"images": self.images, "timestamp_seconds": self.time.timestamp()}
        if self.truth and self.truth["images"]:
            scalars["accuracy"] = self.truth["accuracy"]
        for name, value in scalars.items():
            gauge = GaugeMetricFamily(f"oncoflow_monitor_{name}", "From the last `oncoflow monitor`.", labels=["name"])
            gauge.add_metric([self.name], value)
            yield gauge
        for field, text in (
            ("alert", "1 if the check alerts."),
            ("change", "The check's distance from its reference."),
        ):
            gauge = GaugeMetricFamily(f"oncoflow_monitor_{field}", text, labels=["name", "check"])
            for name, check in self.checks.items():
                gauge.add_metric([self.name, name], float(getattr(check, field)))
            yield gauge


def latest(store: Store, name: str, digest: str) -> MonitorResult | None:
    """The last result for a model."""
    entry = store.entry(log := _log_key(name, digest), len(store.names(log)))
    return MonitorResult.model_validate_json(entry.body) if entry else None


def _log_key(name: str, digest: str) -> str:
    return f"monitoring/{name}/{digest[:16]}"
