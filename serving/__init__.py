"""The KServe predictor, its explainer sidecar and the clinician's page."""

import importlib
import sys

# Importing kserve parses the command line and exits on arguments that it rejects, so they are hidden from it.
_arguments, sys.argv = sys.argv, sys.argv[:1]
try:
    importlib.import_module("kserve")
finally:
    sys.argv = _arguments
