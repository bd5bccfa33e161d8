"""The KFP pipeline, its runners and the shipped studies."""
