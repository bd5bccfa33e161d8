"""Whole exams: stills and cine loops, grouped by DICOM study and by breast, with one result for each."""
