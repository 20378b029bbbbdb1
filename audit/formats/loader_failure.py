"""The words by which a note says that `datasets.load_dataset` raises, and does not merely change a value."""

FAILS = "load_dataset fails"
