"""Writes preprocessed images to shards, and reads them as torch datasets of typed batches."""
