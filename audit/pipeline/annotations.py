"""A row in its task's own terms, for the report and for `audit show`."""

from audit.core.errors import RowFault
from audit.core.records import Row
from audit.measure.base import Measurer
from audit.shapes.builder import Shown
from audit.shapes.cells import unpack_json


def annotations_of(measurer: Measurer, values: Row) -> list[Shown]:
    try:
        return measurer.builder.annotations(unpack_json(values, measurer.layout)) if measurer.builder else []
    except RowFault:
        return []
