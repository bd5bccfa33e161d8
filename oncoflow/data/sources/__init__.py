"""Named data sources: finding, downloading and unpacking their files."""
