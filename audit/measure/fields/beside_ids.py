"""Whether stored ids were made from the text in another column. No marker can show that, so they are decoded."""

import re
import unicodedata
from collections.abc import Sequence
from itertools import islice
from typing import Any

from audit.core.measurements import Measurements
from audit.measure.fields.meaning import is_prose, strings_in
from audit.tokenizing.engine import Engine

OTHER_IDS = re.compile(r"(.*_)?input_ids(_.*)?")
_ROWS_DECODED = 16
_STRETCH = 24  # letters, which two texts seldom share by chance


def is_missing_from_ids(values: list[Any], places: Sequence[int], measurements: Measurements, engine: Engine) -> bool:
    """Some rows may have been cut before they were stored, so a column is missing only if few of them show it."""
    prose = ((at, list(filter(is_prose, strings_in(value)))) for at, value in zip(places, values, strict=True))
    rows = list(islice(((at, texts) for at, texts in prose if texts), _ROWS_DECODED))
    shown = 0
    for at, texts in rows:
        fed = _bare("".join(engine.decode(sequence.ids[at], special=False) for sequence in measurements.sequences))
        shown += any(_overlap(_bare(text), fed) for text in texts)
    return shown * 4 < len(rows)


def _bare(text: str) -> str:
    """Without what a tokenizer may normalize away."""
    return re.sub(r"\W", "", unicodedata.normalize("NFKD", text)).lower()


def _overlap(text: str, fed: str) -> bool:
    """The ids may hold the text's start, its end, or a window from its middle."""
    window = fed[max(len(fed) - _STRETCH, 0) // 2 :][:_STRETCH]
    return text[:_STRETCH] in fed or text[-_STRETCH:] in fed or (len(window) == _STRETCH and window in text)
