"""Files that have a line for each row of a data file, and must stay in step with it."""
