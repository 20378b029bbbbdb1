"""Truncates, chunks or sets aside the rows that have errors."""
