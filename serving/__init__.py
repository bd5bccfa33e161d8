"""The KServe predictor, its explainer sidecar and the clinician's page."""
