"""Saved results as JSON, HTML, Markdown and terminal text."""
