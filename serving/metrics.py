"""Prometheus metrics, beside KServe's own. No label holds anything that a caller chose."""

from prometheus_client import Counter, Gauge, Histogram

REQUESTS = Counter("oncoflow_requests", "Replies, by verb and HTTP status.", ["verb", "code"])
SECONDS = Histogram(
    "oncoflow_request_seconds",
    "Time from admission to reply.",
    ["verb"],
    buckets=(0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60),
)
IN_FLIGHT = Gauge("oncoflow_requests_in_flight", "Requests that are being read, queued or answered.", ["verb"])
EXAMS = Counter("oncoflow_exams", "Exam results, by their kind.", ["concern"])
PREDICTIONS = Counter("oncoflow_predictions", "Answers, by status and label.", ["status", "label"])
SHADOWED = Counter("oncoflow_shadow_images", "Images that the shadow model assessed or skipped.", ["outcome"])
