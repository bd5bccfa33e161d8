"""The dataset boundary: preprocessed shards below it, and typed batches above it."""
