"""Grad-CAM, SHAP and LIME for a bundle, and the measures that say whether to believe them."""
