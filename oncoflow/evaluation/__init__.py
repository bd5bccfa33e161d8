"""Metrics of exported bundles, measured on groups that those bundles were not trained on."""
