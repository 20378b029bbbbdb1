"""Decides, before any row is measured, what a run reads and what its examples must stay within."""
