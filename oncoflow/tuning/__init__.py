"""Bayesian search over a candidate model's hyperparameters, on validation images only."""
