"""An MLOps pipeline for cancer images."""

import os
from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from oncoflow.api.history import runs
    from oncoflow.api.model import Explanation, Model, load_model
    from oncoflow.api.studies import crossval, evaluate, inspect, review, run
    from oncoflow.bundle.prediction import Prediction
    from oncoflow.errors import OncoflowError
    from oncoflow.exams.results import ExamResult

__all__ = [
    "ExamResult",
    "Explanation",
    "Model",
    "OncoflowError",
    "Prediction",
    "crossval",
    "evaluate",
    "inspect",
    "load_model",
    "review",
    "run",
    "runs",
]
_API = {
    **dict.fromkeys(["crossval", "evaluate", "inspect", "review", "run"], "api.studies"),
    "runs": "api.history",
    **dict.fromkeys(["Explanation", "Model", "load_model"], "api.model"),
    "ExamResult": "exams.results",
    "Prediction": "bundle.prediction",
    "OncoflowError": "errors",
}

__version__ = "0.2.0"

NOTICE = "Research software, not a medical device. Do not use it to diagnose or treat a patient."

# These libraries report usage unless told otherwise before they are imported.
os.environ["OPENVINO_TELEMETRY_OPTOUT"] = "1"
os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"

# By default torch's idle threads spin for so long that one other busy program slows training tenfold.
os.environ.setdefault("GOMP_SPINCOUNT", "3000")


def __getattr__(name: str) -> Any:
    """The API is imported on first use, so that `oncoflow --help` and the servers start quickly."""
    if name not in _API:
        raise AttributeError(f"module 'oncoflow' has no attribute {name!r}")
    return getattr(import_module(f"oncoflow.{_API[name]}"), name)


def __dir__() -> list[str]:
    return __all__
