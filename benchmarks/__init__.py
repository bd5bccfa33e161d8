"""Times oncoflow beside what a competent user would write. `make bench` runs it; docs/figures.md has the results."""
