"""Grad-CAM, SHAP and LIME for an exported model, and metrics of how far their maps can be trusted."""
