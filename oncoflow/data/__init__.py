"""Turns a source of images into an audited, grouped and split table."""
