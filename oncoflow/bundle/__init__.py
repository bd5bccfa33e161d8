"""The model bundle: the one artifact that training passes to serving. Nothing here imports torch."""
