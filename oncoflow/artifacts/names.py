"""The names of the files that steps write and users read."""

BUNDLE_MANIFEST = "bundle.json"  # A bundle is an exported model's folder.
CHANGES = "changes.csv"
CORRECTIONS = "corrections.csv"
IMAGES = "images.csv"
LEFT_OUT = "left-out.csv"
METRICS = "metrics.json"
PREDICTIONS = "predictions.csv"
PROBLEMS = "problems.csv"
PROBES = "probes.json"  # The predictions that a newly deployed server must reproduce.
REPORT = "report.html"
SHARED_REPORT = "shared.html"  # The report without private images or file names.
TRAINING_IMAGES = "training-images.csv"

TRAINING_HASHES = "seen.txt"
"""In a bundle of 0.2.0 or earlier, image digest prefixes and patient pseudonyms. An export leaves this file out."""

EVALUATION_FILES = (REPORT, PREDICTIONS, TRAINING_IMAGES, LEFT_OUT, IMAGES, METRICS)
"""The files of an evaluation that are copied to an output folder."""
