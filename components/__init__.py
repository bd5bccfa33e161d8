"""One thin KFP component for each step. The work itself is in `oncoflow.steps`."""
