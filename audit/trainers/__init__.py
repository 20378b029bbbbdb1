"""One file for each trainer: how it turns rows into ids, and what it does at the limit."""
