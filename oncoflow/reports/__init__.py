"""Self-contained pages and tables. Each page has a full form for its owner and a form that is safe to share."""
