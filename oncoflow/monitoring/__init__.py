"""Compares a live model's recent traffic with its reference statistics."""
