"""The decorator that declares every component."""

from kfp import dsl

IMAGE = "oncoflow/components:latest"

# KFP runs a copy of each function's source on its own, so each imports what it needs in its body.
# Artifacts only point to data in the artifact store, so there is nothing to preview, and KFP would import torch to try.
component = dsl.component(base_image=IMAGE, install_kfp_package=False, artifact_previews=False)
