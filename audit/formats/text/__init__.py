"""Formats whose rows are text. Each reads a stream that is already decompressed and decoded."""
