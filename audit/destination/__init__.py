"""Where results are built, and how they appear whole or not at all."""
