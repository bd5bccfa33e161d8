"""Grad-CAM, SHAP and LIME for a bundle, and metrics of how far their maps can be trusted."""
