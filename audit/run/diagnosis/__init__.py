"""The parts of `audit diagnose`: the tables, the search of a log, what it names, and the ranking."""
