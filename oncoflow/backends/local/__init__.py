"""The local back end, which tunes with Optuna and stages models on a local server."""
