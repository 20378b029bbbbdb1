"""One file for each task: how its rows become examples, and what may be cut."""
