"""An exam's results as DICOM objects: a structured report, a segmentation and a secondary capture."""
