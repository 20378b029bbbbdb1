"""Measurements to findings."""

# Importing a file of rules registers them. Here, the order of their bits is the same in every process.
from audit.rules import rows, fields, content, setup, tasks, teaching, media, dataset, preparation, templates  # noqa: F401, I001
