"""Metrics of exported models, measured on images and patients that they were not trained on."""
