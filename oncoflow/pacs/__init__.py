"""The PACS gateway, and an exam's results as DICOM objects."""
