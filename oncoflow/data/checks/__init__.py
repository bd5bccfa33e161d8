"""Checks of a dataset for leakage, label conflicts and shortcuts."""
