"""`audit diagnose`: the known signs, the search of a log, what it names, and the ranking."""
