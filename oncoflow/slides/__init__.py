"""Whole-slide inference: tiling at the model's scale, each class's area, and a case's percent necrosis."""
