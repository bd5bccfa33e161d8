"""The Kubeflow back end: Kubernetes, Katib and KServe. It never falls back to a cluster that the user did not name."""
