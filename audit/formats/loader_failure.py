"""The words by which a note says that `datasets.load_dataset` raises, and does not merely change a value."""

FAILS = "load_dataset fails"
BARE_QUOTES = "it has bare quote marks, at which load_dataset joins rows: pass it quoting=3"
