"""The Trainer, and what it needs to fit a model to a dataset."""
