"""The only place where an example becomes ids. `scan`, `fix` and `show` all go through it."""
