"""From a source of images to an audited, grouped and split table."""
