"""What oncoflow is timed against: PyTorch, timm, captum and KServe, used as their manuals show."""
