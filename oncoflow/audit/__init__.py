"""What an auditor reads: the prediction log, the lineage of runs, and the checks on both."""
