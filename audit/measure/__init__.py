"""The only place where an example becomes ids. `scan`, `fix` and `show` all go through it."""

from audit.measure.base import Measurer, Measures
from audit.measure.stored import StoredMeasurer
from audit.measure.texts import TextMeasurer

__all__ = ["Measurer", "Measures", "StoredMeasurer", "TextMeasurer"]
