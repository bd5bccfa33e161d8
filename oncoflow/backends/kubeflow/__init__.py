"""Kubernetes, Katib and KServe. Nothing here falls back to a cluster that the user did not name."""
