"""Finds the columns and files that depend on the text, and so cannot be repeated through a cut."""
