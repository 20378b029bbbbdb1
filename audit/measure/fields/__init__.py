"""Gives every field of every row its fate."""
