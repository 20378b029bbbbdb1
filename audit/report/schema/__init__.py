"""The types of report.json and manifest.json. A key that is added needs a default in report/files.py."""
