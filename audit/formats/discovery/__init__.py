"""From paths to data files: which files there are, their formats and splits, and what describes them."""
