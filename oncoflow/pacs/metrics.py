"""The PACS gateway's Prometheus metrics. No label holds anything that a caller chose."""

import time

from prometheus_client import Counter, Gauge

from oncoflow.pacs.spool import Backlog

INSTANCES = Counter("oncoflow_pacs_instances", "Received objects, by what became of them.", ["outcome"])
REJECTED_CALLERS = Counter("oncoflow_pacs_rejected_callers", "Associations from callers that are not named.")
RESULTS = Counter("oncoflow_pacs_results", "Exam results, by their kind.", ["concern"])
DELIVERED = Counter("oncoflow_pacs_delivered_objects", "Result objects that the PACS acknowledged.")
FAILURES = Counter("oncoflow_pacs_failures", "Failed attempts, which are repeated, by stage.", ["stage"])

_WAITING_STUDIES = Gauge("oncoflow_pacs_waiting_studies", "Studies with images that have no result yet.")
_WAITING_BYTES = Gauge("oncoflow_pacs_waiting_bytes", "The size of the images that have no result yet.")
_WAITING_OBJECTS = Gauge("oncoflow_pacs_undelivered_objects", "Result objects that the PACS has not acknowledged.")
_OLDEST = Gauge("oncoflow_pacs_oldest_waiting_seconds", "The age of the oldest waiting image or result.")


def show_backlog(backlog: Backlog) -> None:
    """Set the gauges."""
    _WAITING_STUDIES.set(backlog.studies)
    _WAITING_BYTES.set(backlog.bytes)
    _WAITING_OBJECTS.set(backlog.objects)
    _OLDEST.set_function(lambda: time.time() - backlog.oldest if backlog.oldest else 0)
