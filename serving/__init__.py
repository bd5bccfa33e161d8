"""The KServe predictor, its explainer sidecar and the clinician's page."""

import importlib
import sys

# Importing kserve parses the command line, which is ours, and exits if it does not like it.
_arguments, sys.argv = sys.argv, sys.argv[:1]
try:
    importlib.import_module("kserve")
finally:
    sys.argv = _arguments
