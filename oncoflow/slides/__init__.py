"""Whole slides: tiles at the model's own scale, each class's area, and a case's percent necrosis."""
