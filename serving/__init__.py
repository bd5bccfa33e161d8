"""The KServe predictor, its explainer sidecar and the clinician's page."""

import gc
import importlib
import sys

# Importing kserve parses the command line and exits on arguments that it rejects, so they are hidden from it.
_arguments, sys.argv = sys.argv, sys.argv[:1]
_was_collecting = gc.isenabled()
gc.disable()  # The collector would take a quarter of this import's time.
try:
    importlib.import_module("kserve")
finally:
    sys.argv = _arguments
    if _was_collecting:
        gc.enable()
