"""One file for each command, the plan that they share, and the work on one piece."""
