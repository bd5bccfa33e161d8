"""Giving each image file its label, patient and masks."""
