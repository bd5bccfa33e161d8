"""The result of monitoring, as it is stored and as Prometheus gets it.

A shadow model gets a copy of live requests, but answers none. The gate decides whether it may be promoted.
"""

from collections.abc import Iterator
from datetime import datetime
from typing import Any

from prometheus_client.core import GaugeMetricFamily
from pydantic import BaseModel

from oncoflow.artifacts.evaluation import Difference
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


class ShadowComparison(BaseModel):
    """A shadow model beside the monitored one, on the recent `images` and on the `diagnosed` results that both saw.

    `missed` and `false_alarms` hold the monitored model's count and then the shadow's. `differences` come from the
    first `tested` diagnoses, and the next test is made at `next_look` cancers. `outcome` and `reason` are the gate's.
    """

    reference: str
    digest: str
    images: int
    same_label: int
    diagnosed: int = 0
    cancers: int = 0
    missed: list[int] = [0, 0]
    false_alarms: list[int] = [0, 0]
    tested: int = 0
    differences: dict[str, Difference] = {}
    next_look: int | None = None
    outcome: str = ""
    reason: str = ""

    @property
    def sentences(self) -> list[str]:
        """The comparison in words."""
        shadow = f"The shadow, {self.reference},"
        lines = [f"{shadow} gave the same label for {self.same_label:,} of {self.images:,} recent images."]
        if self.diagnosed:
            lines.append(
                f"On {self.diagnosed:,} results with a diagnosis, it missed {self.missed[1]:,} of {self.cancers:,} "
                f"cancers and raised {self.false_alarms[1]:,} false alarm(s). The model that answered missed "
                f"{self.missed[0]:,} and raised {self.false_alarms[0]:,}."
            )
        verdicts = {"passed": "It passes the gate, and a person may promote it.", "rejected": "It fails the gate."}
        lines += [f"{verdicts.get(self.outcome, '')} {self.reason}".strip()] if self.outcome else []
        if self.next_look and self.outcome not in verdicts:
            lines.append(f"The gate tests it once {self.next_look} of its results have a diagnosis of cancer.")
        return lines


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
    unmatched_diagnoses: int = 0
    shadow: ShadowComparison | None = None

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


def latest_alerts(store: Store, name: str, digest: str) -> list[str]:
    """A dated sentence for each alert of a model's last result. The last checks, those on diagnoses, come first."""
    result = latest(store, name, digest)
    return [f"{result.time:%Y-%m-%d}: {one.summary or one.title}" for one in result.alerts[::-1]] if result else []


def _log_key(name: str, digest: str) -> str:
    return f"monitoring/{name}/{digest[:16]}"
