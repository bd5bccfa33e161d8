"""The typed results that steps pass to one another, and the files that hold them."""
