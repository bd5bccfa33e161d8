"""The back end for one machine: Optuna tunes, and a local server stages."""
