"""An MLOps pipeline for cancer images."""

import os

__version__ = "0.2.0"

NOTICE = "Research software, not a medical device. Do not use it to diagnose or treat a patient."

# These libraries report usage unless told otherwise before they are imported.
os.environ["OPENVINO_TELEMETRY_OPTOUT"] = "1"
os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"

# By default torch's idle threads spin for so long that one other busy program slows training tenfold.
os.environ.setdefault("GOMP_SPINCOUNT", "3000")
