"""Bayesian search over a candidate's settings, on validation rows only."""
