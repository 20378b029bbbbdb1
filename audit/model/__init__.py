"""A model's files, and the limits that they declare."""
