"""Figures from exported bundles, on groups that those bundles never learnt from."""
