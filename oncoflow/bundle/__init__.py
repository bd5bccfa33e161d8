"""The bundle: all that crosses from training to serving. Nothing here imports torch."""
