"""Gathers a scan's results into report.json."""
