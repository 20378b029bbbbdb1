"""Quicker ways to the ids of the tokenizers library, each for the tokenizers where it is known to be equal."""
