"""Gathers a run's results into report.json and manifest.json."""
