"""The model families. Each one is fitted and exported through the `Family` interface."""
