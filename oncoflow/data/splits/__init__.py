"""Grouped, stratified and persistent splits."""
