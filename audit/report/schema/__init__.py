"""The types of report.json and manifest.json. A key that a stored file of format 1 may lack is `NotRequired`."""
