"""Reads a command line or a shell script, and finds the launch of a trainer in it. Nothing is ever run."""
