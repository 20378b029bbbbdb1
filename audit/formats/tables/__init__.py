"""Formats with typed columns or binary cells."""
